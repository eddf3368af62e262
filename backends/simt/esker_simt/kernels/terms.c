// Wide activations, as two int8 terms that go through the usual matrix kernels.
// BID_X is a row, and BID_Y a run of 4 * THREADS columns.
#include "activations.h"

// The second terms lie `rows` rows after the first.
KERNEL(quantize_terms, THREADS, GLOBAL const float* x, GLOBAL u32* codes, GLOBAL float* scales,
       int rows, int width) {
  const int column = 4 * (BID_Y * THREADS + TID);
  const u64 at = (u64)BID_X * width + least(column, width - 4);
  const Floats rest = store_codes(load4(x + at), at, column < width, codes, scales);
  store_codes(rest, at + (u64)rows * width, column < width, codes, scales);
}

// Adds the two terms' products. With `ids` a row is an expert's, and not ours if that is absent.
KERNEL(add_terms, THREADS, GLOBAL const float* first, GLOBAL const float* second, GLOBAL float* out,
       int n, GLOBAL const int* ids, GLOBAL const u64* table) {
  if (ids && (ids[BID_X] < 0 || !table[3 * ids[BID_X]])) return;
  UNROLL for (int i = 0; i < 4; i++) {
    const int column = (4 * BID_Y + i) * THREADS + TID;
    const u64 at = (u64)BID_X * n + column;
    if (column < n) out[at] = first[at] + second[at];
  }
}
