// Ops along a row. BID_X is the row, and a thread takes four columns at a time.
#include "norm.h"

DEV Floats combined(GLOBAL const float* rows, GLOBAL const float* weights, int top_k, int width,
                    int column) {
  Floats sum = splat(0.0f);
  UNROLL_BY(4) for (int choice = 0; choice < top_k; choice++) {
    const u64 pair = (u64)BID_X * top_k + choice;
    sum = add_scaled(sum, weights[pair], load4(rows + pair * width + column));
  }
  return sum;
}

DEV void add_branch(GLOBAL const float* x, GLOBAL const float* branch, float scale,
                    GLOBAL float* sum, int width) {
  for (int column = 4 * TID; column < width; column += 4 * THREADS) {
    const u64 at = (u64)BID_X * width + column;
    store4(sum + at, add_scaled(load4(x + at), scale, load4(branch + at)));
  }
}

KERNEL(add, THREADS, GLOBAL const float* x, GLOBAL const float* branch, float scale,
       GLOBAL float* sum, int width) {
  add_branch(x, branch, scale, sum, width);
}

KERNEL(combine, THREADS, GLOBAL const float* rows, GLOBAL const float* weights, int top_k,
       GLOBAL float* out, int width) {
  for (int column = 4 * TID; column < width; column += 4 * THREADS) {
    store4(out + (u64)BID_X * width + column, combined(rows, weights, top_k, width, column));
  }
}

KERNEL(rms_norm, THREADS, GLOBAL const float* x, GLOBAL const float* gain, float epsilon,
       GLOBAL float* out, GLOBAL u32* codes, GLOBAL float* scales, int width, int gains) {
  SHARED(float, scratch, THREADS / WARP);
  normalise(x, gain + BID_X % gains * width, epsilon, out, codes, scales, width, scratch);
}

// A thread reads back only the sums that it wrote itself.
KERNEL(add_norm, THREADS, GLOBAL const float* x, GLOBAL const float* branch, float scale,
       GLOBAL float* sum, GLOBAL const float* gain, float epsilon, GLOBAL float* out,
       GLOBAL u32* codes, GLOBAL float* scales, int width) {
  SHARED(float, scratch, THREADS / WARP);
  add_branch(x, branch, scale, sum, width);
  normalise(sum, gain, epsilon, out, codes, scales, width, scratch);
}

KERNEL(combine_add_norm, THREADS, GLOBAL const float* rows, GLOBAL const float* weights, int top_k,
       GLOBAL const float* x, float scale, GLOBAL float* sum, GLOBAL const float* gain,
       float epsilon, GLOBAL float* out, GLOBAL u32* codes, GLOBAL float* scales, int width) {
  SHARED(float, scratch, THREADS / WARP);
  for (int column = 4 * TID; column < width; column += 4 * THREADS) {
    const u64 at = (u64)BID_X * width + column;
    const Floats branch = combined(rows, weights, top_k, width, column);
    store4(sum + at, add_scaled(load4(x + at), scale, branch));
  }
  normalise(sum, gain, epsilon, out, codes, scales, width, scratch);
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
