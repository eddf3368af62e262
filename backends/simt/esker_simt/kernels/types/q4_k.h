// 256 weights in 144 bytes: two factors, a 6-bit scale and minimum per group, then the nibbles.
// Groups come in pairs that share 32 bytes, the even one in the low nibbles.
#pragma once
#include "types/block.h"

DEV Block k_nibbles(GLOBAL const u8* block, GLOBAL const u8* nibbles, int within) {
  Block w;
  read_aligned(nibbles + 32 * (within / 2), w.q);
  UNROLL for (int i = 0; i < 8; i++) w.q[i] = w.q[i] >> 4 * (within % 2) & NIBBLES;

  // The first four groups have their six bits together. The last four have a nibble each in the
  // third word, and two more bits above those of the first four.
  const Words head = read_words(block);
  const int shift = 8 * (within % 4);
  const u32 scales = head.v[1] >> shift, minima = head.v[2] >> shift, rest = head.v[3] >> shift;
  const u32 scale = within < 4 ? scales & 63 : (rest & 15) | (scales >> 2 & 48);
  const u32 minimum = within < 4 ? minima & 63 : (rest >> 4 & 15) | (minima >> 2 & 48);
  w.scale[0] = w.scale[1] = from_half(head.v[0]) * (float)scale;
  w.offset = from_half(head.v[0] >> 16) * (float)minimum;
  return w;
}

DEV Block q4_k_unpack(GLOBAL const u8* row, int group) {
  GLOBAL const u8* block = row + 144 * (group >> 3);
  return k_nibbles(block, block + 16, group & 7);
}
