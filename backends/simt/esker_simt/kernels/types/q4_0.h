// 32 weights in 18 bytes: a scale, then 16 bytes whose low nibbles come first. Codes centre on 8.
#pragma once
#include "types/block.h"

DEV Block q4_0_unpack(GLOBAL const u8* row, int group) {
  GLOBAL const u8* block = row + 18 * group;
  u32 packed[4];
  read_unaligned(block + 2, packed, 4);
  Block w;
  UNROLL for (int i = 0; i < 4; i++) {
    w.q[i] = packed[i] & NIBBLES;
    w.q[4 + i] = packed[i] >> 4 & NIBBLES;
  }
  w.scale[0] = w.scale[1] = read_half(block);
  w.offset = 8.0f * w.scale[0];
  return w;
}
