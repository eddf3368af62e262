// 64 weights in 18 bytes: a scale, then pairs of bits in the weights' own order.
#pragma once
#define CENTRE 1
#define IN_FLIGHT 3
#include "types/block.h"

// Exchanges the bits under the mask with those `distance` above them.
DEV u32 swap_bits(u32 word, u32 mask, int distance) {
  const u32 differing = (word ^ word >> distance) & mask;
  return word ^ differing ^ differing << distance;
}

DEV Block unpack(GLOBAL const u8* row, int group, GLOBAL const u8* codebook) {
  GLOBAL const u8* block = row + 18 * (group >> 1);
  u32 packed[2];
  read_bits(block + 8 * (group & 1), 16, packed, 2);
  Block w;
  UNROLL for (int side = 0; side < 2; side++) {
    // Seen as four rows of four codes, the word is transposed. Each mask then takes neighbours.
    const u32 across = swap_bits(swap_bits(packed[side], 0x00cc00ccu, 6), 0x0000f0f0u, 12);
    UNROLL for (int i = 0; i < 4; i++) w.q[4 * side + i] = across >> 2 * i & EACH_BYTE(3);
  }
  w.scale[0] = read_half(block);
  return w;
}
