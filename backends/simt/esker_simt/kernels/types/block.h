// What a quantised type's decoder gives: `unpack(row, group, codebook)` is weights 32 * group
// onwards. Before including this, a decoder defines those of the four constants that differ.
#pragma once
#include "common.h"

#ifndef SCALES
#define SCALES 1  // in a group; 2 gives each 16 weights their own
#endif
#ifndef CENTRE
#define CENTRE 0  // the code that stands for zero
#endif
#ifndef HAS_OFFSETS
#define HAS_OFFSETS 0  // one for each scale
#endif
#ifndef TRANSPOSED
#define TRANSPOSED 0  // whether each 16 codes come as four columns of four, rather than in order
#endif

// A weight is its scale * (its signed byte of q - CENTRE) - its offset.
typedef struct ALIGNED(16) {
  u32 q[8];
  float scale[SCALES], offset[SCALES];
} Block;

#define EACH_BYTE(value) (0x01010101u * (value))
#define NIBBLES EACH_BYTE(15)

DEV u32 read_u16(GLOBAL const u8* p) { return READ((GLOBAL const u16*)p); }
DEV u32 read_u32(GLOBAL const u8* p) { return READ((GLOBAL const u32*)p); }
DEV float read_half(GLOBAL const u8* p) { return from_half(read_u16(p)); }

// From an 8-byte boundary.
DEV void read_two_words(GLOBAL const u8* p, u32* words) {
  const u64 both = READ((GLOBAL const u64*)p);
  words[0] = (u32)both;
  words[1] = (u32)(both >> 32);
}

// From a 16-byte boundary.
DEV void read_eight_words(GLOBAL const u8* p, u32* words) {
  const Words low = read_words(p), high = read_words(p + 16);
  UNROLL for (int i = 0; i < 4; i++) {
    words[i] = low.v[i];
    words[4 + i] = high.v[i];
  }
}

#ifndef WORD_START
#define WORD_START(pointer) ((u64)(pointer) & ~(u64)3)
#endif

// Reads 4 * count + 2 bytes from a 2-byte boundary, which always lie in count + 1 aligned words, as
// do 4 * count + 1 bytes from anywhere. `words` start `skip` bits in. Returns the first bits.
DEV u32 read_bits(GLOBAL const u8* p, int skip, u32* words, int count) {
  const u32 skew = (u32)(u64)p & 3;
  GLOBAL const u32* base = (GLOBAL const u32*)WORD_START(p);
  const u32 first = READ(base);
  u32 low = first;
  UNROLL for (int i = 0; i < count; i++) {
    const u32 high = READ(base + i + 1);
    words[i] = (u32)(((u64)high << 32 | low) >> (8 * skew + skip));
    low = high;
  }
  return first >> 8 * skew;
}

// The lowest four bits, each as the lowest of a byte.
DEV u32 spread_bits(u32 bits) { return (bits & 15) * 0x00204081u & EACH_BYTE(1); }

// Sixteen bytes hold the first 16 codes in their low nibbles, and the rest in their high ones.
DEV void split_nibbles(const u32* packed, u32* q) {
  UNROLL for (int i = 0; i < 4; i++) {
    q[i] = packed[i] & NIBBLES;
    q[4 + i] = packed[i] >> 4 & NIBBLES;
  }
}
