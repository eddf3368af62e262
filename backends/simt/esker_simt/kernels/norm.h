// The norm of run BID_X, by a whole block. A thread takes four columns at a time.
#pragma once
#include "activations.h"

// Every thread makes every turn, since store_codes shuffles.
#define FOR_COLUMNS(width) \
  for (int turn = 0, column = 4 * TID; turn < width; turn += 4 * THREADS, column += 4 * THREADS)

// `codes` is null unless a quantised matrix comes next.
DEV void normalise(GLOBAL const float* x, GLOBAL const float* gain, float epsilon,
                   GLOBAL float* out, GLOBAL u32* codes, GLOBAL float* scales, int width,
                   LOCAL float* scratch) {
  const u64 row = (u64)BID_X * width;
  float squares = 0.0f;
  for (int column = 4 * TID; column < width; column += 4 * THREADS) {
    const Floats values = load4(x + row + column);
    squares = dot4(values, values, squares);
  }
  const float factor = 1.0f / SQRT(block_sum(squares, scratch) / (float)width + epsilon);

  FOR_COLUMNS(width) {
    const int at = least(column, width - 4);
    Floats values = column < width ? load4(x + row + at) : splat(0.0f);
    const Floats gains = load4(gain + at);
    UNROLL for (int i = 0; i < 4; i++) values.v[i] = values.v[i] * factor * gains.v[i];
    if (column < width) store4(out + row + at, values);
    if (codes) store_codes(values, row + column, column < width, codes, scales);
  }
}
