// What IQ1_S and IQ1_M share: entries of eight weights, each -1, 0 or 1, moved up or down by an
// eighth. Codes count in eighths.
#pragma once
#define CENTRE 17
#include "types/block.h"

DEV void read_ternary(GLOBAL const u8* codebook, u32 entry, u32 is_moved_down, u32* q) {
  read_two_words(codebook + 8 * entry, q);
  // Two bits tell -1, 0 and 1 apart, and flipping the upper one makes them 1, 2 and 3.
  const u32 flipped = is_moved_down ? EACH_BYTE(16) : EACH_BYTE(16 + 2);
  UNROLL for (int i = 0; i < 2; i++) q[i] = (q[i] << 3 & EACH_BYTE(24)) ^ flipped;
}

// The lowest three bits, s, stand for 2 s + 1.
DEV float scale_of_eighths(float factor, u32 bits) {
  return factor * 0.125f * (float)(2 * (bits & 7) + 1);
}
