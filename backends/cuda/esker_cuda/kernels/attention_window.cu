// The kit's attention_window.c on matrix cores. The queries are the heads that share a KV head.
// Each warp scores a quarter of a tile's keys, and sums a quarter of the values' columns.
#include "attention.h"

constexpr int KEYS = KEY_TILE / WARPS, COLUMNS = HEAD / WARPS;

KERNEL(attend_split, BLOCK, const float* queries, const int* positions, const int* sequences,
       const u64* table, int offset, int heads, int sharing, float scale, const int* lists,
       int budget, int first_row, int most_splits, float* partials, float* stats) {
  SHARED(Tiles, tiles, 1);
  SHARED(Floats, exchange, KEY_TILE / 8 * WARP);
  const int row = first_row + BID_Y / heads, head = BID_Y % heads, warp = TID / WARP;
  const u64 row_start = ((u64)row * heads + head) * sharing * HEAD;
  const Pages pages = {table, sequences[row], offset, heads};
  const Seen seen = seen_by(row, positions[row], lists, budget);
  const int splits = splits_for(seen, KEY_TILE, most_splits);
  if (BID_X >= splits) return;
  Queries<COLUMNS> q;
  UNROLL for (int side = 0; side < 2; side++) {
    const int query = least(LANE / 4 + 8 * side, sharing - 1);
    begin(q, side, queries + row_start + query * HEAD, seen.count - 1);
  }

  const auto score_tile = [&](Scores& scores) {
    float own[KEYS / 8][4] = {};
    score<KEYS>(q, tiles->keys + warp * KEYS * STRIDE, own);
    UNROLL for (int n = 0; n < KEYS / 8; n++) {
      exchange[(warp * KEYS / 8 + n) * WARP + LANE] = {own[n][0], own[n][1], own[n][2], own[n][3]};
    }
    SYNC();
    UNROLL for (int n = 0; n < KEY_TILE / 8; n++) {
      const Floats four = exchange[n * WARP + LANE];
      UNROLL for (int i = 0; i < 4; i++) scores[n][i] = four.v[i];
    }
  };
  const int column = warp * COLUMNS;
  attend(q, *tiles, pages, seen, head, BID_X * KEY_TILE, splits * KEY_TILE, column, scale,
         score_tile);

  UNROLL for (int side = 0; side < 2; side++) {
    const int query = LANE / 4 + 8 * side, slot = (BID_Y * sharing + query) * most_splits + BID_X;
    if (query >= sharing) continue;
    if (!stats) {
      store_sums(q, side, 1.0f / q.total[side], partials + row_start + query * HEAD + column);
      continue;
    }
    store_sums(q, side, 1.0f, partials + slot * HEAD + column);
    if (warp == 0 && LANE % 4 == 0) ((float2*)stats)[slot] = {q.largest[side], q.total[side]};
  }
}
