// The kit's attention_prompt.c on matrix cores. Each warp has 16 queries.
#include "attention.h"
#include "prompt_queries.h"

constexpr int QUERY_TILE = 16 * WARPS;

KERNEL(attend_prompt, BLOCK, const float* queries, const int* positions, const int* sequences,
       const u64* table, int offset, int heads, int sharing, float scale, int first_query,
       int query_count, float* out) {
  SHARED(Tiles, tiles, 1);
  __builtin_assume(TID >= 0 && TID < BLOCK);  // spares the registers that signed indices take
  SHARED(Words, parked, Queries<HEAD>::PARKED * BLOCK + 1);
  // The latest queries have the most work, so they start first.
  const int first = first_query + (gridDim.x - 1 - BID_X) * QUERY_TILE, start = positions[0];
  const int own = first + 16 * (TID / WARP) + LANE / 4;
  Queries<HEAD> q;
  q.parked = parked + TID;
  UNROLL for (int side = 0; side < 2; side++) {
    const int query = least(own + 8 * side, query_count - 1);
    begin(q, side, queries + query_start(query, heads, sharing), start + query / sharing);
  }

  const Pages pages = {table, sequences[0], offset, heads};
  const Seen seen = {nullptr, start + least(first + QUERY_TILE - 1, query_count - 1) / sharing + 1};
  attend(q, *tiles, pages, seen, BID_Y, 0, KEY_TILE, 0, scale, [&](Scores& scores) {
    score<KEY_TILE>(q, tiles->keys, scores);
    SYNC();
  });

  UNROLL for (int side = 0; side < 2; side++) {
    if (own + 8 * side >= query_count) continue;
    store_sums(q, side, 1.0f / q.total[side], out + query_start(own + 8 * side, heads, sharing));
  }
}
