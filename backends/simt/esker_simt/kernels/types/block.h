// What a quantised type's decoder gives: `NAME_unpack(row, group)` is weights 32 * group onwards.
#pragma once
#include "common.h"

// Weight i is scale[i / 16] * (signed byte i of q) - offset.
typedef struct ALIGNED(16) {
  u32 q[8];
  float scale[2];
  float offset;
} Block;

#define NIBBLES 0x0f0f0f0fu

DEV float read_half(GLOBAL const u8* p) { return from_half(READ((GLOBAL const u16*)p)); }

// Eight words from a 16-byte boundary.
DEV void read_aligned(GLOBAL const u8* p, u32* words) {
  const Words low = read_words(p), high = read_words(p + 16);
  UNROLL for (int i = 0; i < 4; i++) {
    words[i] = low.v[i];
    words[4 + i] = high.v[i];
  }
}

// From a 2-byte boundary, by whole words: half as many loads as reading it in halves.
DEV void read_unaligned(GLOBAL const u8* p, u32* words, int count) {
  const int skew = (int)((u64)p & 2);
  GLOBAL const u32* base = (GLOBAL const u32*)(p - skew);
  u32 low = READ(base);
  UNROLL for (int i = 0; i < count; i++) {
    const u32 high = i + 1 < count || skew ? READ(base + i + 1) : 0;
    words[i] = (u32)(((u64)high << 32 | low) >> 8 * skew);
    low = high;
  }
}
