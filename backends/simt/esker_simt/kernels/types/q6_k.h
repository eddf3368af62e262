// 256 weights in 210 bytes: 128 of low nibbles, 64 of high bit pairs, a signed scale per 16
// weights, and a factor. Each half of the block is laid out alike. Codes centre on 32.
#pragma once
#include "types/block.h"

DEV Block q6_k_unpack(GLOBAL const u8* row, int group) {
  GLOBAL const u8* block = row + 210 * (group >> 3);
  const int side = group >> 2 & 1, quarter = group & 3;
  u32 low[8], high[8];
  read_unaligned(block + 64 * side + 32 * (quarter % 2), low, 8);
  read_unaligned(block + 128 + 32 * side, high, 8);
  Block w;
  UNROLL for (int i = 0; i < 8; i++) {
    const u32 nibbles = low[i] >> 4 * (quarter / 2) & NIBBLES;
    const u32 codes = nibbles | (high[i] >> 2 * quarter & 0x03030303u) << 4;
    w.q[i] = (codes + 0x60606060u) ^ 0x80808080u;  // minus 32 in each byte, with no borrow
  }
  const u32 scales = READ((GLOBAL const u16*)(block + 192) + (group & 7));
  const float factor = read_half(block + 208);
  w.scale[0] = factor * (float)(signed char)scales;
  w.scale[1] = factor * (float)(signed char)(scales >> 8);
  w.offset = 0.0f;
  return w;
}
