// 256 weights in 136 bytes: a factor, the top two bits of eight scales, their low four bits, then
// each group's nibbles. Scales centre on 32.
#pragma once
#include "types/sixteen_values.h"

DEV float scale_of_group(const u32* head, u32 within) {
  const u32 scale = (head[1] >> 4 * within & 15) | (head[0] >> (12 + 2 * within) & 48);
  return from_half(head[0]) * ((float)scale - 32.0f);
}

DEV Block unpack(GLOBAL const u8* row, u32 group, GLOBAL const u8* codebook) {
  GLOBAL const u8* block = row + 136 * (group >> 3);
  const u32 within = group & 7;
  u32 head[2], packed[4];
  read_two_words(block, head);
  read_two_words(block + 8 + 16 * within, packed);
  read_two_words(block + 16 + 16 * within, packed + 2);
  return look_up(packed, codebook, scale_of_group(head, within));
}
