// For types whose nibbles pick one of a codebook's 16 signed bytes.
#pragma once
#include "types/block.h"

// A dialect with a byte permute has a faster one.
#ifndef LOOK_UP_NIBBLES
#define LOOK_UP_NIBBLES look_up_by_halving

// Takes the bytes of `set` for which this bit of `codes` is set, and the others from `clear`.
DEV u32 by_bit(u32 codes, int bit, u32 clear, u32 set) {
  const u32 ones = codes >> bit & EACH_BYTE(1), mask = (ones << 8) - ones;
  return clear ^ ((clear ^ set) & mask);
}

DEV u32 one_of_four(u32 entries, u32 codes) {
  const u32 lower = by_bit(codes, 0, EACH_BYTE(entries & 255), EACH_BYTE(entries >> 8 & 255));
  const u32 upper = by_bit(codes, 0, EACH_BYTE(entries >> 16 & 255), EACH_BYTE(entries >> 24));
  return by_bit(codes, 1, lower, upper);
}

// All four bytes at once. Each bit of a code rules out half of the entries.
DEV u32 look_up_low_nibbles(Words table, u32 codes) {
  const u32 lower =
      by_bit(codes, 2, one_of_four(table.v[0], codes), one_of_four(table.v[1], codes));
  const u32 upper =
      by_bit(codes, 2, one_of_four(table.v[2], codes), one_of_four(table.v[3], codes));
  return by_bit(codes, 3, lower, upper);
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
