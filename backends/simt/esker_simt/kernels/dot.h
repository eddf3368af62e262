// A group of weights times a group of activations: all that the matrix kernels know of a type.
// -DTYPE=q4_k names the decoder, and -DQUANTIZED says which kind it is.
#pragma once
#include "common.h"

#define QUOTE(text) #text
// clang-format off
#define DECODER(type) QUOTE(types/type.h)
// clang-format on
#include DECODER(TYPE)

// What a product reads besides its matrix. See activations.h for `values` and `scales`.
typedef struct {
  GLOBAL const u8* values;
  GLOBAL const float* scales;
  GLOBAL const u8* codebook;
  int groups, row_bytes;  // of one row
} Operands;

#if QUANTIZED
#define GROUP 32
#define WORDS_PER_SCALE (8 / SCALES)

// Products count from the bits of this float, which saves converting them.
#define BIAS 12582912.0f
#define BIAS_BITS 0x4b400000

typedef Block Weights;
typedef struct ALIGNED(16) {
  u32 q[8];
  float scale, sum[SCALES];  // of the codes that meet each of the weights' scales
} Inputs;

DEV float biased_product(const u32* a, const u32* b, int side) {
  int total = BIAS_BITS;
  UNROLL for (int i = 0; i < WORDS_PER_SCALE; i++) {
    total = DOT4((int)a[side * WORDS_PER_SCALE + i], (int)b[side * WORDS_PER_SCALE + i], total);
  }
  return as_float((u32)total);
}

// A dialect with a byte permute has a faster one.
#ifndef TRANSPOSE_BYTES
#define TRANSPOSE_BYTES transpose_by_exchanges

// Exchanges the bits of `a` above the mask with those of `b` under it.
DEV void exchange(u32* a, u32* b, u32 mask, int distance) {
  const u32 first = *a, second = *b;
  *a = (first & mask) | (second & mask) << distance;
  *b = (first >> distance & mask) | (second & ~mask);
}

// Four words as rows of four bytes. Many weight rows share the cost.
DEV void transpose_by_exchanges(u32* q) {
  UNROLL for (int i = 0; i < 2; i++) exchange(q + i, q + i + 2, 0x0000ffffu, 16);
  UNROLL for (int i = 0; i < 4; i += 2) exchange(q + i, q + i + 1, 0x00ff00ffu, 8);
}
#endif

// `group` counts through all rows.
DEV Inputs load_inputs(Operands in, u64 group) {
  Inputs x;
  u32 both[2];
  read_eight_words(in.values + 32 * group, x.q);
  read_two_words((GLOBAL const u8*)(in.scales + 2 * group), both);
  UNROLL for (int i = 0; TRANSPOSED && i < 8; i += 4) TRANSPOSE_BYTES(x.q + i);
  x.scale = as_float(both[0]);
  x.sum[0] = as_float(both[1]);
#if SCALES == 2
  const u32 ones[4] = {EACH_BYTE(1), EACH_BYTE(1), EACH_BYTE(1), EACH_BYTE(1)};
  x.sum[0] = biased_product(ones, x.q, 0) - BIAS;
  x.sum[1] = as_float(both[1]) - x.sum[0];
#endif
  return x;
}

DEV float multiply_add(Weights w, Inputs x, float sum) {
  float product = 0.0f;
  UNROLL for (int side = 0; side < SCALES; side++) {
    const float zero = CENTRE ? FMA((float)CENTRE, x.sum[side], BIAS) : BIAS;  // exact
    product = FMA(w.scale[side], biased_product(w.q, x.q, side) - zero, product);
    if (HAS_OFFSETS) product = FMA(-w.offset[side], x.sum[side], product);
  }
  return FMA(x.scale, product, sum);
}

DEV float weight_at(Weights w, int i) {
  const int at = TRANSPOSED ? i / 16 * 16 + i % 4 * 4 + i / 4 % 4 : i;
  const float code = (float)((signed char)(w.q[at / 4] >> 8 * (at % 4)) - CENTRE);
  const int side = i * SCALES / GROUP;
  return HAS_OFFSETS ? FMA(w.scale[side], code, -w.offset[side]) : w.scale[side] * code;
}

#else
#define GROUP 8
typedef Octet Weights;
typedef Octet Inputs;

DEV Inputs load_inputs(Operands in, u64 group) { return read_floats(in.values + 32 * group); }

DEV float multiply_add(Weights w, Inputs x, float sum) {
  return dot4(w.part[1], x.part[1], dot4(w.part[0], x.part[0], sum));
}

DEV float weight_at(Weights w, int i) { return w.part[i / 4].v[i % 4]; }
#endif
