// The kit's attention_prompt.c on matrix cores. Four warps have 16 queries each.
#include "attention.h"

constexpr int BLOCK = 128, QUERY_TILE = 64;

KERNEL(attend_prompt, BLOCK, const float* queries, const int* positions, const int* sequences,
       const u64* table, int offset, int heads, float scale, int first_query, int query_count,
       float* out) {
  SHARED(Tiles, tiles, 1);
  // The latest queries have the most work, so they start first.
  const int first = first_query + (gridDim.x - 1 - BID_X) * QUERY_TILE, start = positions[0];
  const int own = first + 16 * (TID / WARP) + LANE / 4;
  Queries q;
  UNROLL for (int side = 0; side < 2; side++) {
    const int query = least(own + 8 * side, query_count - 1);
    begin(q, side, queries + query_start(query, heads), start + query / SHARING);
  }

  const Pages pages = {table, sequences[0], offset, heads};
  const int length = start + least(first + QUERY_TILE - 1, query_count - 1) / SHARING + 1;
  attend<BLOCK, KEY_TILE>(q, tiles[0], pages, BID_Y, 0, KEY_TILE, length, 0, scale);

  UNROLL for (int side = 0; side < 2; side++) {
    if (own + 8 * side >= query_count) continue;
    float2* target = (float2*)(out + query_start(own + 8 * side, heads)) + LANE % 4;
    const float inverse = 1.0f / q.total[side];
    UNROLL for (int n = 0; n < HEAD / 8; n++) {
      target[4 * n] = {q.sums[n][2 * side] * inverse, q.sums[n][2 * side + 1] * inverse};
    }
  }
}
