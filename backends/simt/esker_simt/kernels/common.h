// What every kernel starts from. The vendor's dialect.h supplies the rest.
// Multiplies and adds are never contracted behind our back, so hot loops say FMA.
#pragma once
#include "dialect.h"

#define THREADS 256
#define LANE (TID % WARP)
#define PAGE_TOKENS 64
#define BLOCK_TOKENS 4
#define MAX_SEQUENCES 64
#define INF as_float(0x7f800000u)

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)

typedef struct ALIGNED(16) {
  float v[4];
} Floats;

DEV int least(int a, int b) { return a < b ? a : b; }

DEV int greatest(int a, int b) { return a > b ? a : b; }

DEV Floats splat(float value) {
  const Floats result = {{value, value, value, value}};
  return result;
}

DEV Floats load4(GLOBAL const float* p) { return *(GLOBAL const Floats*)p; }
DEV void store4(GLOBAL float* p, Floats values) { *(GLOBAL Floats*)p = values; }

DEV Floats add_scaled(Floats sum, float scale, Floats values) {
  UNROLL for (int i = 0; i < 4; i++) sum.v[i] = FMA(scale, values.v[i], sum.v[i]);
  return sum;
}

DEV Floats scaled(float scale, Floats values) {
  UNROLL for (int i = 0; i < 4; i++) values.v[i] *= scale;
  return values;
}

DEV float dot4(Floats a, Floats b, float sum) {
  UNROLL for (int i = 0; i < 4; i++) sum = FMA(a.v[i], b.v[i], sum);
  return sum;
}

DEV Floats from_halves(u32 low, u32 high) {
  const Floats result = {
      {from_half(low), from_half(low >> 16), from_half(high), from_half(high >> 16)}};
  return result;
}

DEV float sigmoid(float x) { return 1.0f / (1.0f + EXP(-x)); }
DEV float silu(float x) { return x / (1.0f + EXP(-x)); }

// Over aligned runs of `lanes` threads. Every thread of the warp must take part.
DEV float lane_sum(float value, int lanes) {
  UNROLL for (int step = lanes / 2; step > 0; step /= 2) value += SHUFFLE_XOR(value, step);
  return value;
}

DEV float lane_max(float value, int lanes) {
  UNROLL for (int step = lanes / 2; step > 0; step /= 2) {
    value = FMAX(value, SHUFFLE_XOR(value, step));
  }
  return value;
}

// Over all THREADS, through THREADS / WARP floats of scratch.
DEV float block_reduce(float value, bool maximum, LOCAL float* scratch) {
  value = maximum ? lane_max(value, WARP) : lane_sum(value, WARP);
  SYNC();
  if (LANE == 0) scratch[TID / WARP] = value;
  SYNC();
  value = scratch[0];
  UNROLL for (int warp = 1; warp < THREADS / WARP; warp++) {
    value = maximum ? FMAX(value, scratch[warp]) : value + scratch[warp];
  }
  return value;
}

DEV float block_sum(float value, LOCAL float* scratch) {
  return block_reduce(value, false, scratch);
}

DEV float block_max(float value, LOCAL float* scratch) {
  return block_reduce(value, true, scratch);
}
