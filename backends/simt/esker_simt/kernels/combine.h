#pragma once
#include "common.h"

#define CHOICES_AT_ONCE (WARP > 16 ? 10 : 2)  // Arc has few registers

// Four columns of the weighted sum of row BID_X's experts, in routing order.
DEV Floats combined(GLOBAL const float* rows, GLOBAL const float* weights, int top_k, int width,
                    int column) {
  Floats sum = splat(0.0f);
  UNROLL_BY(1) for (int first = 0; first < top_k; first += CHOICES_AT_ONCE) {
    Floats terms[CHOICES_AT_ONCE];
    float factors[CHOICES_AT_ONCE];
    UNROLL for (int i = 0; i < CHOICES_AT_ONCE; i++) {
      const u64 pair = (u64)BID_X * top_k + least(first + i, top_k - 1);
      terms[i] = load4(rows + pair * width + column);
      factors[i] = first + i < top_k ? weights[pair] : 0.0f;
    }
    UNROLL for (int i = 0; i < CHOICES_AT_ONCE; i++) sum = add_scaled(sum, factors[i], terms[i]);
  }
  return sum;
}
