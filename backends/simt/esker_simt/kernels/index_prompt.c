// The blocks' scores for a prompt, as a matrix product: 16 rows of four heads meet 64 keys at a
// time.
#if WARP == 16  // Arc needs its larger register file
#define BLOCKS_AT_ONCE 1
#endif
#include "block_keys.h"
#include "score_tile.h"

#define TILE_ROWS (TILE / 4)

// BID_Y is a tile of the `rows` from `first_row`, and BID_X one of the `shares` of its keys.
KERNEL(score_blocks, THREADS, GLOBAL const float* queries, GLOBAL const int* positions,
       GLOBAL const int* sequences, GLOBAL const u64* table, int offset, int heads, int budget,
       int first_row, int rows, int shares, GLOBAL float* scores, int stride) {
  SHARED(Floats, staged, STAGED_QUADS);
  const int own = BID_Y * TILE_ROWS + TID / 16, last = least((BID_Y + 1) * TILE_ROWS, rows) - 1;
  const int count = complete_blocks(positions[first_row + last]);
  if (count <= budget) return;
  const Pages pages = {table, sequences[0], offset, 1};
  GLOBAL const float* row = queries + (u64)(first_row + least(own, last)) * heads * HEAD;

  for (int first = BID_X * TILE; first < count; first += shares * TILE) {
    const Vector key = block_key(pages, least(first + TID / 4, count - 1));
    Floats sums = splat(0.0f);
    for (int head = 0; head < heads; head += 4) {
      float products[4][4];
      score_tile(row + least(head + TID / 4 % 4, heads - 1) * HEAD, key, staged, products);
      UNROLL for (int i = 0; i < 16; i++) {
        if (head + i / 4 < heads) sums.v[i % 4] += FMAX(products[i / 4][i % 4], 0.0f);
      }
    }
    UNROLL for (int j = 0; j < 4; j++) {
      const int block = first + TID % 16 + 16 * j;
      if (own <= last && block < count) scores[(u64)own * stride + block] = sums.v[j];
    }
  }
}
