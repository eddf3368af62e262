// 256 weights in 176 bytes: Q4_K with 32 bytes before the nibbles. Bit g is group g's fifth bit.
#pragma once
#include "types/q4_k.h"

DEV Block q5_k_unpack(GLOBAL const u8* row, int group) {
  GLOBAL const u8* block = row + 176 * (group >> 3);
  Block w = k_nibbles(block, block + 48, group & 7);
  u32 fifth[8];
  read_aligned(block + 16, fifth);
  UNROLL for (int i = 0; i < 8; i++) w.q[i] |= (fifth[i] >> (group & 7) & 0x01010101u) << 4;
  return w;
}
