// Matrices times a prompt, in tiles of 64 rows by 64 columns. A thread sums 4 by 4 of them.
#if QUANTIZED && WARP == 16  // Arc needs its larger register file
#define BLOCKS_AT_ONCE 1
#endif
#include "dot.h"
#include "matrices.h"

#define TILE 64
#define STEP (THREADS / TILE)  // groups in shared memory at once

// The thread stages `input_row`. Its sums are for rows TID / 16 + 16 i and columns TID % 16 + 16 j.
DEV void multiply_tile(Operands in, Matrix matrix, int input_row, int begin, int end,
                       LOCAL Weights* weights, LOCAL Inputs* inputs, float sums[4][4]) {
  const int column = least(matrix.first + TID / STEP, matrix.n - 1);
  GLOBAL const u8* weight_row = matrix.start + (u64)column * in.row_bytes;
  UNROLL for (int i = 0; i < 16; i++) sums[i / 4][i % 4] = 0.0f;

  for (int first = begin; first < end; first += STEP) {
    const int group = least(first + TID % STEP, in.groups - 1);
    const Weights w = unpack(weight_row, group, in.codebook);
    const Inputs x = load_inputs(in, (u64)input_row * in.groups + group);
    SYNC();
    weights[TID % STEP * TILE + TID / STEP] = w;
    inputs[TID % STEP * TILE + TID / STEP] = x;
    SYNC();

    for (int g = 0; g < least(STEP, end - first); g++) {
      Weights columns[4];
      UNROLL for (int j = 0; j < 4; j++) columns[j] = weights[g * TILE + TID % 16 + 16 * j];
      UNROLL for (int i = 0; i < 4; i++) {
        const Inputs row = inputs[g * TILE + TID / 16 + 16 * i];
        UNROLL for (int j = 0; j < 4; j++) sums[i][j] = multiply_add(columns[j], row, sums[i][j]);
      }
    }
  }
}

DEV void store_sums(Matrix matrix, int row, float scale, const float* sums) {
  UNROLL for (int j = 0; j < 4; j++) {
    const int column = matrix.first + TID % 16 + 16 * j;
    if (column < matrix.n) matrix.out[(u64)row * matrix.n + column] = scale * sums[j];
  }
}

KERNEL(matmul, THREADS, GLOBAL const u8* values, GLOBAL const float* scales,
       GLOBAL const u8* codebook, int groups, int row_bytes, int rows, float scale,
       int slice_groups, GLOBAL const u8* matrix, GLOBAL float* out, int n,
       GLOBAL const u8* matrix2, GLOBAL float* out2, int n2, GLOBAL const u8* matrix3,
       GLOBAL float* out3, int n3) {
  SHARED(Weights, weights, THREADS);
  SHARED(Inputs, inputs, THREADS);
  const Operands in = {values, scales, codebook, groups, row_bytes};
  const Matrix own = matrix_of_block(TILE, matrix, out, n, matrix2, out2, n2, matrix3, out3, n3);
  float sums[4][4];
  const Slice slice = slice_of_block(TILE, rows, groups, slice_groups);
  const int staged = least(slice.first_row + TID / STEP, rows - 1);
  multiply_tile(in, own, staged, slice.begin, slice.end, weights, inputs, sums);
  UNROLL for (int i = 0; i < 4; i++) {
    const int row = TID / 16 + 16 * i;
    if (slice.first_row + row < rows) store_sums(own, slice.first_result + row, scale, sums[i]);
  }
}

// One matrix of expert BID_Y, for the pairs that chose it (see group_pairs). The input has a row
// for every `pairs_per_input` pairs, and the output one for each.
KERNEL(expert_matmul, THREADS, GLOBAL const u8* values, GLOBAL const float* scales,
       GLOBAL const u8* codebook, int groups, int row_bytes, GLOBAL const int* members,
       GLOBAL const int* counts, int rows, GLOBAL const u64* table, int part, int pairs_per_input,
       GLOBAL float* out, int n) {
  SHARED(Weights, weights, THREADS);
  SHARED(Inputs, inputs, THREADS);
  const Matrix matrix = {(GLOBAL const u8*)table[3 * BID_Y + part], out, n, BID_X * TILE};
  GLOBAL const int* pairs = members + (u64)BID_Y * rows;
  const int count = matrix.start ? counts[BID_Y] : 0;
  const Operands in = {values, scales, codebook, groups, row_bytes};

  for (int first = 0; first < count; first += TILE) {
    float sums[4][4];
    const int staged = pairs[least(first + TID / STEP, count - 1)];
    multiply_tile(in, matrix, staged / pairs_per_input, 0, groups, weights, inputs, sums);
    UNROLL for (int i = 0; i < 4; i++) {
      const int member = first + TID / 16 + 16 * i;
      if (member < count) store_sums(matrix, pairs[member], 1.0f, sums[i]);
    }
  }
}
