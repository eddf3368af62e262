// The indexer's kernels that take a row at a time.
#include "block_keys.h"

#define TEAM 4
#define MOST_HEADS 16

// A block per row.
KERNEL(store_block_key, HEAD, GLOBAL const float* keys, GLOBAL const int* positions,
       GLOBAL const int* sequences, GLOBAL const u64* table, int offset) {
  const int position = positions[BID_X];
  if (position < 0 || (position + 1) % BLOCK_TOKENS) return;
  const Pages pages = {table, sequences[BID_X], offset, 1};
  GLOBAL u16* key = (GLOBAL u16*)block_key(pages, position / BLOCK_TOKENS).codes;
  key[TID] = to_half(keys[(u64)BID_X * HEAD + TID]);
}

// Writes row BID_Y of `scores`, unless all blocks fit the budget. A team of lanes takes a key.
KERNEL(score_blocks, THREADS, GLOBAL const float* all_queries, GLOBAL const int* positions,
       GLOBAL const int* sequences, GLOBAL const u64* table, int offset, int heads, int budget,
       int first_row, int rows, int shares, GLOBAL float* scores, int stride) {
  SHARED(Floats, queries, MOST_HEADS * QUADS);
  const int row = first_row + BID_Y, count = complete_blocks(positions[row]);
  if (count <= budget || BID_X * (THREADS / TEAM) >= count) return;
  const Pages pages = {table, sequences[row], offset, 1};
  for (int i = TID; i < heads * QUADS; i += THREADS) {
    queries[i] = load4(all_queries + (u64)row * heads * HEAD + 4 * i);
  }
  SYNC();

  for (int first = BID_X * (THREADS / TEAM); first < count; first += shares * (THREADS / TEAM)) {
    const int block = first + TID / TEAM;
    const Vector key = block_key(pages, least(block, count - 1));
    Words own[OCTETS / TEAM];
    UNROLL for (int i = 0; i < OCTETS / TEAM; i++) own[i] = read_octet(key, i * TEAM + TID % TEAM);
    float score = 0.0f;
    for (int head = 0; head < heads; head++) {
      float sum = 0.0f;
      UNROLL for (int i = 0; i < OCTETS / TEAM; i++) {
        LOCAL const Floats* query = queries + head * QUADS + 2 * (i * TEAM + TID % TEAM);
        sum = dot4(from_halves(own[i].v[0], own[i].v[1]), query[0], sum);
        sum = dot4(from_halves(own[i].v[2], own[i].v[3]), query[1], sum);
      }
      score += FMAX(lane_sum(sum, TEAM), 0.0f);
    }
    if (TID % TEAM == 0 && block < count) scores[(u64)BID_Y * stride + block] = score;
  }
}
