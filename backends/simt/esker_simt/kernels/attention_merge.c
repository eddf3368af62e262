// Joins the partial results of attention_window.c, which dealt out `tile` positions at a time.
#include "activations.h"
#include "seen.h"

#define QUADS 8  // of a block, which is what one int8 scale covers
#define SLICES (THREADS / QUADS)

// BID_X is a row's query head, and BID_Y 32 of its columns. Each slice adds up some of the splits.
KERNEL(merge_splits, THREADS, GLOBAL const float* partials, GLOBAL const float* stats,
       GLOBAL const int* positions, GLOBAL const int* lists, int budget, int first_row,
       int most_splits, int tile, int heads, int size, GLOBAL float* out, GLOBAL u32* codes,
       GLOBAL float* scales) {
  SHARED(float, scratch, THREADS / WARP);
  SHARED(float, weights, THREADS);
  SHARED(Floats, slices, THREADS);
  const int row = first_row + BID_X / heads, first = BID_X * most_splits;
  const int splits = splits_for(seen_by(row, positions[row], lists, budget), tile, most_splits);
  const float own = TID < splits ? stats[2 * (first + TID)] : -INF;
  const float own_total = TID < splits ? stats[2 * (first + TID) + 1] : 0.0f;
  const float weight = EXP(own - block_max(own, scratch));
  weights[TID] = weight;
  const float total = block_sum(weight * own_total, scratch);

  const int column = 4 * (BID_Y * QUADS + TID % QUADS);
  Floats sum = splat(0.0f);
  UNROLL_BY(4) for (int split = TID / QUADS; split < splits; split += SLICES) {
    sum = add_scaled(sum, weights[split], load4(partials + (first + split) * size + column));
  }
  slices[TID] = sum;
  SYNC();

  sum = splat(0.0f);
  UNROLL_BY(8) for (int slice = 0; slice < SLICES; slice++) {
    sum = add_scaled(sum, 1.0f / total, slices[slice * QUADS + TID % QUADS]);
  }
  const u64 at = ((u64)first_row * heads + BID_X) * size + column;
  if (TID < QUADS) store4(out + at, sum);
  if (codes) store_codes(sum, at, TID < QUADS, codes, scales);
}
