// Dense matrices times a window. The fewer rows a matrix has, the larger its teams, so that even
// a few long rows fill the card.
#define COLUMNS (QUANTIZED ? 4 : 2)
#include "team.h"

#define MATVEC_THREADS (QUANTIZED ? 128 : 256)
#define SQUAD 8  // the smallest team, whose sums meet by shuffles
#define SQUADS (MATVEC_THREADS / SQUAD)

// Up to three matrices of one type share a launch. Each has `n` rows, and takes whole blocks.
KERNEL(matvec, MATVEC_THREADS, GLOBAL const u8* values, GLOBAL const float* scales,
       GLOBAL const u8* codebook, int groups, int row_bytes, int rows, float scale, int team_bits,
       GLOBAL const u8* matrix, GLOBAL float* out, int n, GLOBAL const u8* matrix2,
       GLOBAL float* out2, int n2, GLOBAL const u8* matrix3, GLOBAL float* out3, int n3) {
  SHARED(float, partials, ROW_TILE* SQUADS* COLUMNS);
  const int team = 1 << team_bits, per_block = COLUMNS * MATVEC_THREADS >> team_bits;
  int start = BID_X * per_block;
  if (start >= n) {
    start -= (n + per_block - 1) & -per_block;
    matrix = matrix2, out = out2, n = n2;
  }
  if (start >= n) {
    start -= (n + per_block - 1) & -per_block;
    matrix = matrix3, out = out3, n = n3;
  }

  const Operands in = {values, scales, codebook, groups, row_bytes};
  GLOBAL const u8* columns[COLUMNS];
  find_columns(matrix, row_bytes, start + COLUMNS * (TID >> team_bits), n, columns);
  int input_rows[ROW_TILE];
  UNROLL for (int r = 0; r < ROW_TILE; r++) input_rows[r] = least(BID_Y * ROW_TILE + r, rows - 1);
  float sums[ROW_TILE][COLUMNS];
  sum_share(in, columns, input_rows, TID & (team - 1), team, sums);

  UNROLL for (int r = 0; r < ROW_TILE; r++) {
    UNROLL for (int c = 0; c < COLUMNS; c++) {
      const float sum = lane_sum(sums[r][c], SQUAD);
      if (TID % SQUAD == 0) partials[(r * SQUADS + TID / SQUAD) * COLUMNS + c] = sum;
    }
  }
  SYNC();

  // A thread for each of the block's columns adds up its team's squads.
  if (TID >= per_block || start + TID >= n) return;
  const int squads = team / SQUAD, first = TID / COLUMNS * squads;
  float totals[ROW_TILE] = {0.0f};
  UNROLL_BY(4) for (int squad = first; squad < first + squads; squad++) {
    UNROLL for (int r = 0; r < ROW_TILE; r++) {
      totals[r] += partials[(r * SQUADS + squad) * COLUMNS + TID % COLUMNS];
    }
  }
  UNROLL for (int r = 0; r < ROW_TILE; r++) {
    const int row = BID_Y * ROW_TILE + r;
    if (row < rows) out[(u64)row * n + start + TID] = scale * totals[r];
  }
}
