// Dense matrices times a window. A team of TEAM lanes takes two weight rows, for ROW_TILE rows of
// the window. A row's sum is formed in the same order whatever the tile.
#include "dot.h"

#define MATVEC_THREADS 128
#define PER_BLOCK (2 * MATVEC_THREADS / TEAM)

// Up to three matrices of one type share a launch. Each has `n` rows, and takes whole blocks.
KERNEL(matvec, MATVEC_THREADS, GLOBAL const u8* values, GLOBAL const float* scales, int rows,
       int groups, int row_bytes, float scale, GLOBAL const u8* matrix, GLOBAL float* out, int n,
       GLOBAL const u8* matrix2, GLOBAL float* out2, int n2, GLOBAL const u8* matrix3,
       GLOBAL float* out3, int n3) {
  int start = BID_X * PER_BLOCK;
  if (start >= n) {
    start -= (n + PER_BLOCK - 1) / PER_BLOCK * PER_BLOCK;
    matrix = matrix2, out = out2, n = n2;
  }
  if (start >= n) {
    start -= (n + PER_BLOCK - 1) / PER_BLOCK * PER_BLOCK;
    matrix = matrix3, out = out3, n = n3;
  }
  const int column = start + 2 * (TID / TEAM), first_row = BID_Y * ROW_TILE;
  GLOBAL const u8* even = matrix + (u64)least(column, n - 1) * row_bytes;
  GLOBAL const u8* odd = matrix + (u64)least(column + 1, n - 1) * row_bytes;

  float sums[ROW_TILE][2] = {{0.0f}};
  UNROLL_BY(2) for (int group = TID % TEAM; group < groups; group += TEAM) {
    const Weights a = UNPACK(TYPE, even, group), b = UNPACK(TYPE, odd, group);
    UNROLL for (int r = 0; r < ROW_TILE; r++) {
      const Inputs x = load_inputs(values, scales, least(first_row + r, rows - 1) * groups + group);
      sums[r][0] = multiply_add(a, x, sums[r][0]);
      sums[r][1] = multiply_add(b, x, sums[r][1]);
    }
  }

  UNROLL for (int r = 0; r < ROW_TILE; r++) {
    UNROLL for (int side = 0; side < 2; side++) {
      const float sum = lane_sum(sums[r][side], TEAM);
      if (TID % TEAM == 0 && first_row + r < rows && column + side < n) {
        out[(u64)(first_row + r) * n + column + side] = scale * sum;
      }
    }
  }
}
