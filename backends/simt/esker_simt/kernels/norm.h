// The norm of one run, by a whole block. A thread asks for a batch of quads before it uses any,
// since these kernels spend their time waiting for memory.
#pragma once
#include "activations.h"

#define BATCH 3
#define SPAN (4 * BATCH * THREADS)  // the columns of a block's batches

// Backwards, so that the batch which `normalise` starts with is the one still at hand.
#define FOR_SPANS(width) for (int first = (width - 1) / SPAN * SPAN; first >= 0; first -= SPAN)

typedef struct {
  Floats quad[BATCH];
} Batch;

DEV int column_of(int first, int i) { return first + 4 * (i * THREADS + TID); }

// Zeros past the run's end.
DEV Batch load_batch(GLOBAL const float* run, int first, int width) {
  Batch batch;
  UNROLL for (int i = 0; i < BATCH; i++) {
    batch.quad[i] = column_of(first, i) < width ? load4(run + column_of(first, i)) : splat(0.0f);
  }
  return batch;
}

// Stores `values` + `scale` * `terms`, and returns it.
DEV Batch store_sum(GLOBAL float* run, int first, int width, Batch values, float scale,
                    Batch terms) {
  UNROLL for (int i = 0; i < BATCH; i++) {
    values.quad[i] = add_scaled(values.quad[i], scale, terms.quad[i]);
    if (column_of(first, i) < width) store4(run + column_of(first, i), values.quad[i]);
  }
  return values;
}

DEV float add_squares(Batch batch, float squares) {
  UNROLL for (int i = 0; i < BATCH; i++) squares = dot4(batch.quad[i], batch.quad[i], squares);
  return squares;
}

// `codes` is null unless a quantised matrix comes next.
typedef struct {
  GLOBAL const float* gain;
  float epsilon;
  GLOBAL float* out;
  GLOBAL u32* codes;
  GLOBAL float* scales;
  int width;
} Norm;

// Of run BID_X of x, given its first batch with that batch's gains, and this thread's squares.
// Of a longer run, a thread reads back only what it may have written itself.
DEV void normalise(Norm norm, GLOBAL const float* x, Batch values, Batch gains, float squares,
                   LOCAL float* scratch) {
  const u64 run = (u64)BID_X * norm.width;
  const float factor = 1.0f / SQRT(block_sum(squares, scratch) / (float)norm.width + norm.epsilon);
  for (int first = 0; first < norm.width; first += SPAN) {
    if (first) values = load_batch(x + run, first, norm.width);
    if (first) gains = load_batch(norm.gain, first, norm.width);
    UNROLL for (int i = 0; i < BATCH; i++) {
      if (first + 4 * i * THREADS >= norm.width) continue;
      const int column = column_of(first, i);
      Floats quad = scaled(factor, values.quad[i]);
      UNROLL for (int j = 0; j < 4; j++) quad.v[j] *= gains.quad[i].v[j];
      if (column < norm.width) store4(norm.out + run + column, quad);
      if (norm.codes) store_codes(quad, run + column, column < norm.width, norm.codes, norm.scales);
    }
  }
}
