// Experts times a window. BID_Y is a pair of a row and one of its choices.
#define COLUMNS (WARP > 16 ? 4 : 2)
#define ROW_TILE 1
#include "activations.h"
#include "team.h"

#define FUSED_WIDTH 32  // hidden values in a block, which is what one int8 scale covers
#define FUSED_TEAM (THREADS * COLUMNS / (2 * FUSED_WIDTH))
#define MATVEC_THREADS 128

// Null if the pair is dead or the expert absent.
DEV GLOBAL const u8* matrix_of(GLOBAL const u64* table, int id, int part) {
  return (GLOBAL const u8*)(id < 0 ? 0 : table[3 * id + part]);
}

// For gate and up of one type. A team takes the same rows of both.
KERNEL(expert_gate_up, THREADS, GLOBAL const u8* values, GLOBAL const float* scales,
       GLOBAL const u8* codebook, int groups, int row_bytes, GLOBAL const int* ids,
       GLOBAL const u64* table, int top_k, GLOBAL float* out, int width, GLOBAL u32* out_codes,
       GLOBAL float* out_scales) {
  SHARED(float, hidden, FUSED_WIDTH);
  const int pair = BID_Y, own = COLUMNS / 2 * (TID / FUSED_TEAM);
  GLOBAL const u8* gate = matrix_of(table, ids[pair], 0);
  GLOBAL const u8* up = matrix_of(table, ids[pair], 1);
  if (!gate) return;

  const Operands in = {values, scales, codebook, groups, row_bytes};
  GLOBAL const u8* columns[COLUMNS];
  UNROLL for (int c = 0; c < COLUMNS; c++) {
    columns[c] = (c % 2 ? up : gate) + (BID_X * FUSED_WIDTH + own + c / 2) * row_bytes;
  }
  const int row = pair / top_k;
  float sums[COLUMNS];
  sum_share(in, columns, &row, TID % FUSED_TEAM, FUSED_TEAM, sums);
  UNROLL for (int c = 0; c < COLUMNS; c += 2) {
    const float gated = lane_sum(sums[c], FUSED_TEAM), raised = lane_sum(sums[c + 1], FUSED_TEAM);
    if (TID % FUSED_TEAM == 0) hidden[own + c / 2] = silu(gated) * raised;
  }
  SYNC();

  const Floats four = ((LOCAL const Floats*)hidden)[TID % 8];
  const u64 at = (u64)pair * width + BID_X * FUSED_WIDTH + 4 * TID;
  if (TID < 8) store4(out + at, four);
  store_codes(four, at, TID < 8, out_codes, out_scales);
}

// One matrix of each pair's expert. The input has a row for every `pairs_per_input` pairs.
KERNEL(expert_matvec, MATVEC_THREADS, GLOBAL const u8* values, GLOBAL const float* scales,
       GLOBAL const u8* codebook, int groups, int row_bytes, GLOBAL const int* ids,
       GLOBAL const u64* table, int part, int pairs_per_input, GLOBAL float* out, int n) {
  const int pair = BID_Y, first = COLUMNS * ((BID_X * MATVEC_THREADS + TID) / SQUAD);
  GLOBAL const u8* matrix = matrix_of(table, ids[pair], part);
  if (!matrix) return;

  const Operands in = {values, scales, codebook, groups, row_bytes};
  GLOBAL const u8* columns[COLUMNS];
  find_columns(matrix, row_bytes, first, n, columns);
  const int row = pair / pairs_per_input, column = first + FIRST_DEALT;
  float sums[COLUMNS];
  sum_share(in, columns, &row, TID % SQUAD, SQUAD, sums);
  deal_sums(sums);
  if (STORES_DEALT && column < n) out[(u64)pair * n + column] = sums[0];
}
