// For types whose nibbles pick one of a codebook's 16 signed bytes.
#pragma once
#include "types/block.h"

// A dialect with a byte permute has a faster one.
#ifndef LOOK_UP_NIBBLES
#define LOOK_UP_NIBBLES look_up_by_shifts

DEV u32 look_up_low_nibbles(Words table, u32 packed) {
  const u64 lower = (u64)table.v[1] << 32 | table.v[0], upper = (u64)table.v[3] << 32 | table.v[2];
  u32 found = 0;
  UNROLL for (int shift = 0; shift < 32; shift += 8) {
    const u32 code = packed >> shift;
    found |= ((u32)((code & 8 ? upper : lower) >> 8 * (code & 7)) & 255) << shift;
  }
  return found;
}

DEV void look_up_by_shifts(Words table, u32 packed, u32* of_low, u32* of_high) {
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
