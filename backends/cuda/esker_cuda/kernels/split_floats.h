// Products of 16 by 16 matrices on matrix cores, good to 16 bits: a float goes in as two bfloats.
#pragma once
#include "tensor_cores.h"

// Two results of 16 by 8, side by side.
struct Square {
  float half[2][4];
};

#define EACH_ELEMENT(half, i) \
  UNROLL for (int half = 0; half < 2; half++) UNROLL for (int i = 0; i < 4; i++)

DEV int row_of(int i) { return LANE / 4 + i / 2 * 8; }
DEV int column_of(int half, int i) { return 8 * half + LANE % 4 * 2 + i % 2; }

// A product's left side has its quarters in the order of columns, and its right side in that of
// rows.
enum Side { kLeft, kRight };

template <Side>
struct Factor {
  u32 high[4], low[4];
};

DEV void split_pair(float first, float second, u32& high, u32& low) {
  high = pack_bfloats(first, second);
  low = pack_bfloats(first - as_float(high << 16), second - as_float(high & 0xffff0000u));
}

template <Side kSide>
DEV Factor<kSide> split(const Square& whole) {
  Factor<kSide> parts;
  UNROLL for (int i = 0; i < 4; i++) {
    const float* pair =
        kSide == kLeft ? whole.half[i / 2] + i % 2 * 2 : whole.half[i % 2] + i / 2 * 2;
    split_pair(pair[0], pair[1], parts.high[i], parts.low[i]);
  }
  return parts;
}

// Element (i, j) gains the product of row i of `a` with row j of `b`.
DEV void add_product(Square& sums, const Factor<kLeft>& a, const Factor<kRight>& b) {
  UNROLL for (int half = 0; half < 2; half++) {
    multiply_bfloats(sums.half[half], a.high, b.low[2 * half], b.low[2 * half + 1]);
    multiply_bfloats(sums.half[half], a.low, b.high[2 * half], b.high[2 * half + 1]);
    multiply_bfloats(sums.half[half], a.high, b.high[2 * half], b.high[2 * half + 1]);
  }
}

// 16 rows in shared memory.
template <int kWidth>
struct SplitRows {
  ALIGNED(16) u16 high[16][kWidth + 8], low[16][kWidth + 8];  // padded onto other banks

  __device__ void store(int row, int column, Floats values) {
    uint2 highs, lows;
    split_pair(values.v[0], values.v[1], highs.x, lows.x);
    split_pair(values.v[2], values.v[3], highs.y, lows.y);
    *(uint2*)&high[row][column] = highs;
    *(uint2*)&low[row][column] = lows;
  }

  template <Side kSide, bool kTransposed = false>
  __device__ Factor<kSide> square(int index) const {
    const bool by_columns = (kSide == kLeft) != kTransposed;
    const int fast = LANE / 8 % 2 * 8, slow = LANE / 16 * 8;
    const int row = LANE % 8 + (by_columns ? fast : slow);
    const int column = 16 * index + (by_columns ? slow : fast);
    const auto load = kTransposed ? load_matrices_transposed : load_matrices;
    Factor<kSide> parts;
    load(parts.high, &high[row][column]);
    load(parts.low, &low[row][column]);
    return parts;
  }
};
