// 32 weights in 34 bytes: a scale, then signed bytes.
#pragma once
#include "types/block.h"

DEV Block q8_0_unpack(GLOBAL const u8* row, int group) {
  GLOBAL const u8* block = row + 34 * group;
  Block w;
  read_unaligned(block + 2, w.q, 8);
  w.scale[0] = w.scale[1] = read_half(block);
  w.offset = 0.0f;
  return w;
}
