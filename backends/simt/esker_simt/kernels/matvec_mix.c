// A dense matrix times a window, as the gates of a mix of up to four streams. A team takes one
// column of the mix, so its weight rows lie a stream apart.
#define COLUMNS 4
#if !QUANTIZED
#define IN_FLIGHT 3
#endif
#define BLOCKS_AT_ONCE (WARP > 16 ? 1 : 2)
#include "activations.h"
#include "team.h"

#define TEAM 8
#define TEAMS (THREADS / TEAM)  // as many as one int8 scale covers

KERNEL(matvec_mix, THREADS, GLOBAL const u8* values, GLOBAL const float* scales,
       GLOBAL const u8* codebook, int groups, int row_bytes, int rows, float scale,
       GLOBAL const u8* matrix, GLOBAL const float* streams, int count, GLOBAL float* out,
       int width, GLOBAL u32* out_codes, GLOBAL float* out_scales) {
  SHARED(float, mixed, ROW_TILE* TEAMS);
  const int column = BID_X * TEAMS + TID / TEAM, stream = TID % TEAM;
  GLOBAL const u8* columns[COLUMNS];
  UNROLL for (int c = 0; c < COLUMNS; c++) {
    columns[c] = matrix + (u64)(least(c, count - 1) * width + column) * row_bytes;
  }
  int input_rows[ROW_TILE];
  float own[ROW_TILE], sums[ROW_TILE][COLUMNS];
  UNROLL for (int r = 0; r < ROW_TILE; r++) {
    input_rows[r] = least(BID_Y * ROW_TILE + r, rows - 1);
    own[r] = stream < count ? streams[(input_rows[r] * count + stream) * width + column] : 0.0f;
  }
  const Operands in = {values, scales, codebook, groups, row_bytes};
  sum_share(in, columns, input_rows, TID % TEAM, TEAM, sums);

  UNROLL for (int r = 0; r < ROW_TILE; r++) {
    float gate = 0.0f;
    UNROLL for (int c = 0; c < COLUMNS; c++) {
      const float sum = lane_sum(sums[r][c], TEAM);
      gate = c == stream ? sum : gate;
    }
    const float total = lane_sum(own[r] * sigmoid(scale * gate), TEAM);
    if (stream == 0) mixed[r * TEAMS + TID / TEAM] = total / (float)count;
  }
  SYNC();

  const int quad = TID % (8 * ROW_TILE), row = BID_Y * ROW_TILE + quad / 8;
  const bool live = TID == quad && row < rows;
  const Floats four = ((LOCAL const Floats*)mixed)[quad];
  const u64 at = (u64)row * width + BID_X * TEAMS + 4 * (quad % 8);
  if (live) store4(out + at, four);
  if (out_codes) store_codes(four, at, live, out_codes, out_scales);
}
