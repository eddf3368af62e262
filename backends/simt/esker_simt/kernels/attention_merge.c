// Joins the partial results of attention_window.c, which dealt out `tile` positions at a time.
#include "activations.h"

#define QUADS (HEAD / 4)

// A block per row and query head. Slices of its threads each add up some of the splits.
KERNEL(merge_splits, THREADS, GLOBAL const float* partials, GLOBAL const float* stats,
       GLOBAL const int* positions, int heads, int tile, GLOBAL float* out, GLOBAL u32* codes,
       GLOBAL float* scales) {
  SHARED(float, scratch, THREADS / WARP);
  SHARED(float, weights, SPLITS);
  SHARED(Floats, slices, THREADS);
  const int splits = least(SPLITS, (positions[BID_X / heads] + tile) / tile);
  const float own = TID < splits ? stats[2 * (BID_X * SPLITS + TID)] : -INF;
  const float own_total = TID < splits ? stats[2 * (BID_X * SPLITS + TID) + 1] : 0.0f;
  const float weight = EXP(own - block_max(own, scratch));
  if (TID < splits) weights[TID] = weight;
  const float total = block_sum(weight * own_total, scratch);

  Floats sum = splat(0.0f);
  UNROLL_BY(8) for (int split = TID / QUADS; split < splits; split += THREADS / QUADS) {
    const Floats partial = load4(partials + (BID_X * SPLITS + split) * HEAD + 4 * (TID % QUADS));
    sum = add_scaled(sum, weights[split], partial);
  }
  slices[TID] = sum;
  SYNC();

  sum = splat(0.0f);
  for (int slice = 0; slice < THREADS / QUADS; slice++) {
    sum = add_scaled(sum, 1.0f / total, slices[slice * QUADS + TID % QUADS]);
  }
  const u64 at = (u64)BID_X * HEAD + 4 * TID;
  if (TID < QUADS) store4(out + at, sum);
  if (codes) store_codes(sum, at, TID < QUADS, codes, scales);
}
