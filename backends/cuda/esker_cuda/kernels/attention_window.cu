// The kit's attention_window.c on matrix cores. The queries are the heads that share a KV head,
// and each warp takes 16 keys of a tile.
#include "attention.h"

constexpr int WARPS = KEY_TILE / 16, BLOCK = WARPS * WARP;

struct WarpResults {
  float sums[WARPS][16][HEAD], largest[WARPS][16], total[WARPS][16];
};

union Scratch {
  Tiles tiles;
  WarpResults results;
};

KERNEL(attend_split, BLOCK, const float* queries, const int* positions, const int* sequences,
       const u64* table, int offset, int heads, float scale, float* partials, float* stats) {
  SHARED(Scratch, scratch, 1);
  const int row = BID_Y / heads, length = positions[row] + 1, first_head = BID_Y * SHARING;
  const int warp = TID / WARP;
  const Pages pages = {table, sequences[row], offset, heads};
  if (BID_X * KEY_TILE >= length) return;
  Queries q;
  UNROLL for (int side = 0; side < 2; side++) {
    const int head = first_head + least(LANE / 4 + 8 * side, SHARING - 1);
    begin(q, side, queries + head * HEAD, length - 1);
  }
  attend<BLOCK, 16>(q, scratch->tiles, pages, BID_Y % heads, BID_X * KEY_TILE, SPLITS * KEY_TILE,
                    length, 16 * warp, scale);

  WarpResults& results = scratch->results;
  UNROLL for (int side = 0; side < (SHARING + 7) / 8; side++) {
    const int head = LANE / 4 + 8 * side;
    UNROLL for (int n = 0; n < HEAD / 8; n++) {
      float2* target = (float2*)results.sums[warp][head] + 4 * n + LANE % 4;
      *target = {q.sums[n][2 * side], q.sums[n][2 * side + 1]};
    }
    if (LANE % 4 == 0) {
      results.largest[warp][head] = q.largest[side];
      results.total[warp][head] = q.total[side];
    }
  }
  SYNC();

  for (int unit = TID; unit < SHARING * HEAD / 4; unit += BLOCK) {
    const int head = unit / (HEAD / 4), column = 4 * (unit % (HEAD / 4));
    float largest = -INF, total = 0.0f;
    Floats sum = splat(0.0f);
    UNROLL for (int w = 0; w < WARPS; w++) largest = FMAX(largest, results.largest[w][head]);
    UNROLL for (int w = 0; w < WARPS; w++) {
      const float weight = EXP(results.largest[w][head] - largest);
      total = FMA(weight, results.total[w][head], total);
      sum = add_scaled(sum, weight, load4(results.sums[w][head] + column));
    }
    const int slot = (first_head + head) * SPLITS + BID_X;
    store4(partials + slot * HEAD + column, sum);
    if (column == 0) ((float2*)stats)[slot] = {largest, total};
  }
}
