// Ops along a row. BID_X is the row, and a thread takes four columns at a time.
#include "combine.h"
#include "norm.h"

#define COMBINE_THREADS 64

// Every thread makes every turn, since store_codes shuffles.
#define FOR_COLUMNS(width) \
  for (int turn = 0, column = 4 * TID; turn < width; turn += 4 * THREADS, column += 4 * THREADS)

DEV Batch add_batch(GLOBAL const float* x, GLOBAL const float* branch, float scale,
                    GLOBAL float* sum, int first, int width) {
  const u64 row = (u64)BID_X * width;
  const Batch terms = load_batch(branch + row, first, width);
  return store_sum(sum + row, first, width, load_batch(x + row, first, width), scale, terms);
}

KERNEL(add, THREADS, GLOBAL const float* x, GLOBAL const float* branch, float scale,
       GLOBAL float* sum, int width) {
  FOR_SPANS(width) add_batch(x, branch, scale, sum, first, width);
}

// BID_Y is a run of columns. With `shared`, that is added too, by scale * the sigmoid of `shares`.
KERNEL(combine, COMBINE_THREADS, GLOBAL const float* rows, GLOBAL const float* weights, int top_k,
       GLOBAL const float* shared, GLOBAL const float* shares, float scale, GLOBAL float* out,
       int width) {
  const int column = 4 * (BID_Y * COMBINE_THREADS + TID);
  if (column >= width) return;
  const u64 at = (u64)BID_X * width + column;
  const Floats extra = shared ? load4(shared + at) : splat(0.0f);
  const float share = shared ? shares[BID_X] : 0.0f;
  const Floats sum = combined(rows, weights, top_k, width, column);
  store4(out + at, add_scaled(sum, scale * sigmoid(share), extra));
}

// BID_X is a run, and there are `gains` runs of weights.
KERNEL(rms_norm, THREADS, GLOBAL const float* x, GLOBAL const float* gain, float epsilon,
       GLOBAL float* out, GLOBAL u32* codes, GLOBAL float* scales, int width, int gains) {
  SHARED(float, scratch, THREADS / WARP);
  const Norm norm = {gain + BID_X % gains * width, epsilon, out, codes, scales, width};
  Batch values, first_gains = load_batch(norm.gain, 0, width);
  float squares = 0.0f;
  FOR_SPANS(width) {
    values = load_batch(x + (u64)BID_X * width, first, width);
    squares = add_squares(values, squares);
  }
  normalise(norm, x, values, first_gains, squares, scratch);
}

KERNEL(add_norm, THREADS, GLOBAL const float* x, GLOBAL const float* branch, float scale,
       GLOBAL float* sum, GLOBAL const float* gain, float epsilon, GLOBAL float* out,
       GLOBAL u32* codes, GLOBAL float* scales, int width) {
  SHARED(float, scratch, THREADS / WARP);
  const Norm norm = {gain, epsilon, out, codes, scales, width};
  Batch values, first_gains = load_batch(gain, 0, width);
  float squares = 0.0f;
  FOR_SPANS(width) {
    values = add_batch(x, branch, scale, sum, first, width);
    squares = add_squares(values, squares);
  }
  normalise(norm, sum, values, first_gains, squares, scratch);
}

KERNEL(combine_add_norm, THREADS, GLOBAL const float* rows, GLOBAL const float* weights, int top_k,
       GLOBAL const float* x, float scale, GLOBAL float* sum, GLOBAL const float* gain,
       float epsilon, GLOBAL float* out, GLOBAL u32* codes, GLOBAL float* scales, int width) {
  SHARED(float, scratch, THREADS / WARP);
  const Norm norm = {gain, epsilon, out, codes, scales, width};
  const u64 row = (u64)BID_X * width;
  Batch values, first_gains = load_batch(gain, 0, width);
  float squares = 0.0f;
  FOR_SPANS(width) {
    Batch terms;
    values = load_batch(x + row, first, width);
    UNROLL for (int i = 0; i < BATCH; i++) {
      const int column = column_of(first, i);
      terms.quad[i] = column < width ? combined(rows, weights, top_k, width, column) : splat(0.0f);
    }
    values = store_sum(sum + row, first, width, values, scale, terms);
    squares = add_squares(values, squares);
  }
  normalise(norm, sum, values, first_gains, squares, scratch);
}

KERNEL(quantize, THREADS, GLOBAL const float* x, GLOBAL u32* codes, GLOBAL float* scales,
       int width) {
  const u64 row = (u64)BID_X * width;
  FOR_COLUMNS(width) {
    const Floats values = load4(x + row + least(column, width - 4));
    store_codes(values, row + column, column < width, codes, scales);
  }
}

// Leaves silu(gate) * up in `gate`, and as codes.
KERNEL(swiglu, THREADS, GLOBAL float* gate, GLOBAL const float* up, GLOBAL u32* codes,
       GLOBAL float* scales, int width) {
  FOR_COLUMNS(width) {
    const u64 at = (u64)BID_X * width + column;
    Floats values = splat(0.0f);
    if (column < width) {
      const Floats gates = load4(gate + at), ups = load4(up + at);
      UNROLL for (int i = 0; i < 4; i++) values.v[i] = silu(gates.v[i]) * ups.v[i];
      store4(gate + at, values);
    }
    store_codes(values, at, column < width, codes, scales);
  }
}

KERNEL(select_rows, THREADS, GLOBAL const float* x, GLOBAL const int* index, GLOBAL float* out,
       int width) {
  for (int column = 4 * TID; column < width; column += 4 * THREADS) {
    store4(out + (u64)BID_X * width + column, load4(x + (u64)index[BID_X] * width + column));
  }
}

// BID_Y is one of the row's `count` streams of `width`.
KERNEL(splice, THREADS, GLOBAL const float* x, GLOBAL const float* rows, GLOBAL const int* chosen,
       GLOBAL float* out, int count, int width) {
  const u64 stream = ((u64)BID_X * count + BID_Y) * width;
  GLOBAL const float* from = chosen[BID_X] ? rows + (u64)BID_X * width : x + stream;
  for (int column = 4 * TID; column < width; column += 4 * THREADS) {
    store4(out + stream + column, load4(from + column));
  }
}

// BID_Y picks one of up to three results of `count` values. Its slices lie one after the other.
KERNEL(add_slices, THREADS, int slices, GLOBAL const float* terms, GLOBAL float* out, int count,
       GLOBAL const float* terms2, GLOBAL float* out2, int count2, GLOBAL const float* terms3,
       GLOBAL float* out3, int count3) {
  if (BID_Y == 1) terms = terms2, out = out2, count = count2;
  if (BID_Y == 2) terms = terms3, out = out3, count = count3;
  const int at = BID_X * THREADS + TID;
  if (at >= count) return;
  float sum = 0.0f;
  UNROLL_BY(4) for (int slice = 0; slice < slices; slice++) sum += terms[slice * count + at];
  out[at] = sum;
}
