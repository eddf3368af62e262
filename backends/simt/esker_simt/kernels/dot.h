// A group of weights times a group of activations: all that the matrix kernels know of a type.
// -DTYPE=q4_k names the decoder, and -DQUANTIZED says which kind it is.
#pragma once
#include "common.h"

#define UNPACK(type, row, group) JOIN(type, _unpack)(row, group)

#define QUOTE(text) #text
// clang-format off
#define DECODER(type) QUOTE(types/type.h)
// clang-format on

#if QUANTIZED
#include DECODER(TYPE)

#define GROUP 32
typedef Block Weights;
typedef struct ALIGNED(16) {
  u32 q[8];
  float scale, sum;
} Inputs;

// `group` counts through all rows. See activations.h.
DEV Inputs load_inputs(GLOBAL const u8* values, GLOBAL const float* scales, u64 group) {
  Inputs x;
  read_aligned(values + 32 * group, x.q);
  const u64 both = READ((GLOBAL const u64*)scales + group);
  x.scale = as_float((u32)both);
  x.sum = as_float((u32)(both >> 32));
  return x;
}

DEV float multiply_add(Weights w, Inputs x, float sum) {
  float product = -w.offset * x.sum;
  UNROLL for (int side = 0; side < 2; side++) {
    // Counting from the bits of 1.5 * 2^23 saves the conversion to float, which is slow.
    int total = 0x4b400000;
    UNROLL for (int i = 4 * side; i < 4 * side + 4; i++) {
      total = DOT4((int)w.q[i], (int)x.q[i], total);
    }
    product = FMA(w.scale[side], as_float((u32)total) - 12582912.0f, product);
  }
  return FMA(x.scale, product, sum);
}

DEV float weight_at(Weights w, int i) {
  return FMA(w.scale[i / 16], (float)(signed char)(w.q[i / 4] >> 8 * (i % 4)), -w.offset);
}

#else
#include "types/floats.h"

#define GROUP 8
typedef Octet Weights;
typedef Octet Inputs;

DEV Inputs load_inputs(GLOBAL const u8* values, GLOBAL const float* scales, u64 group) {
  return f32_unpack(values + 32 * group, 0);
}

DEV float multiply_add(Weights w, Inputs x, float sum) {
  return dot4(w.part[1], x.part[1], dot4(w.part[0], x.part[0], sum));
}

DEV float weight_at(Weights w, int i) { return w.part[i / 4].v[i % 4]; }
#endif
