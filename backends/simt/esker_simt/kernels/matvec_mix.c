// A dense matrix times a window, as the gates of a mix of up to four streams. A team takes one
// column of the mix, so its weight rows lie a stream apart.
#define COLUMNS 4
#if !QUANTIZED
#define IN_FLIGHT (WARP > 16 ? 5 : 3)
#endif
#define BLOCKS_AT_ONCE (WARP > 16 ? 1 : 2)
#include "activations.h"
#include "team.h"

#define TEAMS (THREADS / SQUAD)  // as many as one int8 scale covers
#define LANES_OF_A_ROW (SQUAD / ROW_TILE)

KERNEL(matvec_mix, THREADS, GLOBAL const u8* values, GLOBAL const float* scales,
       GLOBAL const u8* codebook, int groups, int row_bytes, int rows, float scale,
       GLOBAL const u8* matrix, GLOBAL const float* streams, int count, GLOBAL float* out,
       int width, GLOBAL u32* out_codes, GLOBAL float* out_scales) {
  SHARED(float, mixed, ROW_TILE* TEAMS);
  const int column = BID_X * TEAMS + TID / SQUAD;
  GLOBAL const u8* columns[COLUMNS];
  UNROLL for (int c = 0; c < COLUMNS; c++) {
    columns[c] = matrix + (u64)(least(c, count - 1) * width + column) * row_bytes;
  }
  int input_rows[ROW_TILE];
  UNROLL for (int r = 0; r < ROW_TILE; r++) input_rows[r] = least(BID_Y * ROW_TILE + r, rows - 1);

  // The streams whose gates this lane will be dealt.
  const int own_row = FIRST_DEALT / COLUMNS, first = FIRST_DEALT % COLUMNS;
  const int start = least(BID_Y * ROW_TILE + own_row, rows - 1) * count + first;
  float own[OWN_SUMS], sums[SUMS], total = 0.0f;
  UNROLL for (int i = 0; i < OWN_SUMS; i++) {
    own[i] = first + i < count ? streams[(start + i) * width + column] : 0.0f;
  }
  const Operands in = {values, scales, codebook, groups, row_bytes};
  sum_share(in, columns, input_rows, TID % SQUAD, SQUAD, sums);
  deal_sums(sums);

  // Neighbouring streams meet first, however many rows there are.
  UNROLL for (int i = 0; i < OWN_SUMS; i++) total += own[i] * sigmoid(scale * sums[i]);
  UNROLL for (int step = SQUAD * OWN_SUMS / SUMS; step < LANES_OF_A_ROW; step *= 2) {
    total += SHUFFLE_XOR(total, step);
  }
  if (TID % LANES_OF_A_ROW == 0) mixed[own_row * TEAMS + TID / SQUAD] = total / (float)count;
  SYNC();

  const int quad = TID % (8 * ROW_TILE), row = BID_Y * ROW_TILE + quad / 8;
  const bool live = TID == quad && row < rows;
  const Floats four = ((LOCAL const Floats*)mixed)[quad];
  const u64 at = (u64)row * width + BID_X * TEAMS + 4 * (quad % 8);
  if (live) store4(out + at, four);
  if (out_codes) store_codes(four, at, live, out_codes, out_scales);
}
