// Dense matrices times a window. The fewer rows a matrix has, the larger its teams, so that even
// a few long rows fill the card.
// Short threads keep memory busiest, unless they have several input rows to load.
#define COLUMNS (QUANTIZED && WARP > 16 && ROW_TILE > 1 ? 4 : 2)
#include "matrices.h"
#include "team.h"

#define MATVEC_THREADS (QUANTIZED ? 128 : 256)
#define SQUADS (MATVEC_THREADS / SQUAD)

// A block has `teams` of `team` threads, and `inverse` is 2^16 / team, rounded up. With
// `with_silu`, the first matrix's result goes through SiLU.
KERNEL(matvec, MATVEC_THREADS, GLOBAL const u8* values, GLOBAL const float* scales,
       GLOBAL const u8* codebook, int groups, int row_bytes, int rows, float scale, int team,
       int teams, int inverse, int with_silu, GLOBAL const u8* matrix, GLOBAL float* out, int n,
       GLOBAL const u8* matrix2, GLOBAL float* out2, int n2, GLOBAL const u8* matrix3,
       GLOBAL float* out3, int n3) {
  SHARED(float, partials, SQUADS* SUMS);
  const int per_block = COLUMNS * teams, own_team = TID * inverse >> 16;
  const Matrix own =
      matrix_of_block(per_block, matrix, out, n, matrix2, out2, n2, matrix3, out3, n3);

  const Operands in = {values, scales, codebook, groups, row_bytes};
  GLOBAL const u8* columns[COLUMNS];
  find_columns(own.start, row_bytes, own.first + COLUMNS * own_team, own.n, columns);
  int input_rows[ROW_TILE];
  UNROLL for (int r = 0; r < ROW_TILE; r++) input_rows[r] = least(BID_Y * ROW_TILE + r, rows - 1);
  float sums[SUMS];
  sum_share(in, columns, input_rows, own_team < teams ? TID - own_team * team : groups, team, sums);

  deal_sums(sums);
  UNROLL for (int i = 0; i < OWN_SUMS; i++) {
    if (STORES_DEALT) partials[TID / SQUAD * SUMS + FIRST_DEALT + i] = sums[i];
  }
  SYNC();

  // A thread for each of the block's results adds up its team's squads.
  const int squads = team / SQUAD;
  UNROLL for (int i = 0; i < OWN_SUMS; i++) {
    const int at = i * MATVEC_THREADS + TID, which = at % SUMS;
    const int row = BID_Y * ROW_TILE + which / COLUMNS;
    const int column = own.first + at / SUMS * COLUMNS + which % COLUMNS;
    if (at >= teams * SUMS || row >= rows || column >= own.n) continue;
    LOCAL const float* terms = partials + at / SUMS * squads * SUMS + which;
    float total = 0.0f;
    UNROLL_BY(4) for (int squad = 0; squad < squads; squad++) total += terms[squad * SUMS];
    total *= scale;
    own.out[(u64)row * own.n + column] = with_silu && own.out == out ? silu(total) : total;
  }
}
