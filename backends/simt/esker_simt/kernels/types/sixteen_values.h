// For types whose nibbles pick one of a codebook's 16 signed bytes.
#pragma once
#include "types/block.h"

// A dialect with a byte permute has a faster one.
#ifndef LOOK_UP_NIBBLES
#define LOOK_UP_NIBBLES look_up_by_halving

// All four bytes at once. Each bit of a code rules out half of the entries that are left.
DEV u32 look_up_low_nibbles(Words table, u32 codes) {
  u32 masks[4], left[16];
  UNROLL for (int bit = 0; bit < 4; bit++) masks[bit] = 255 * (codes >> bit & EACH_BYTE(1));
  UNROLL for (int entry = 0; entry < 16; entry++) {
    left[entry] = EACH_BYTE(table.v[entry / 4] >> 8 * (entry % 4) & 255);
    UNROLL for (int bit = 0; bit < 4; bit++) {
      if ((entry + 1) % (2 << bit)) continue;
      left[entry] = (left[entry] & masks[bit]) | (left[entry - (1 << bit)] & ~masks[bit]);
    }
  }
  return left[15];
}

DEV void look_up_by_halving(Words table, u32 packed, u32* of_low, u32* of_high) {
  *of_low = look_up_low_nibbles(table, packed);
  *of_high = look_up_low_nibbles(table, packed >> 4);
}
#endif

// The nibbles lie as for split_nibbles.
DEV Block look_up(const u32* packed, GLOBAL const u8* codebook, float scale) {
  const Words table = read_words(codebook);
  Block w;
  UNROLL for (int i = 0; i < 4; i++) LOOK_UP_NIBBLES(table, packed[i], &w.q[i], &w.q[4 + i]);
  w.scale[0] = scale;
  return w;
}
