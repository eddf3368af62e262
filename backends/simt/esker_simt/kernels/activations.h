// Activations as int8: a code per value, and per 32 values a scale and the sum of their codes.
#pragma once
#include "common.h"

// A warp calls this together, each thread with the four values from flat index `at`.
// Returns what the rounding left.
DEV Floats store_codes(Floats values, u64 at, bool live, GLOBAL u32* codes, GLOBAL float* scales) {
  float largest = 0.0f;
  UNROLL for (int i = 0; i < 4; i++) {
    // A maximum would drop NaN, and hide the fault. Infinity brings it back, as 0 * infinity.
    largest = FMAX(largest, values.v[i] == values.v[i] ? FABS(values.v[i]) : INF);
  }
  largest = lane_max(largest, 8);

  const float inverse = largest > 1e-30f ? 127.0f / largest : 0.0f;
  float sum = 0.0f;
  u32 packed = 0;
  UNROLL for (int i = 0; i < 4; i++) {
    const float code = RINT(values.v[i] * inverse);
    sum += code;
    packed |= ((u32)(int)code & 255u) << 8 * i;
    values.v[i] = FMA(-code, largest / 127.0f, values.v[i]);
  }
  sum = lane_sum(sum, 8);

  if (!live) return values;
  codes[at / 4] = packed;
  if (at % 32 == 0) {
    scales[at / 16] = largest / 127.0f;
    scales[at / 16 + 1] = sum;
  }
  return values;
}
