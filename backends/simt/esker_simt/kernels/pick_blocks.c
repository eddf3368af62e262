// The best blocks without a sort. No score is negative, so their bits rank them, and the score of
// the last one that fits is found a byte at a time.
#include "common.h"

// The sum over the threads before this one. Counts are exact as floats.
DEV int sum_before(int count, LOCAL float* scratch) {
  float total = (float)count, before = 0.0f;
  UNROLL for (int step = 1; step < WARP; step *= 2) {
    const float other = SHUFFLE_XOR(total, step);
    before += LANE & step ? other : 0.0f;
    total += other;
  }
  SYNC();
  if (LANE == 0) scratch[TID / WARP] = total;
  SYNC();
  for (int warp = 0; warp < TID / WARP; warp++) before += scratch[warp];
  return (int)before;
}

typedef struct {
  u32 score;
  int ties;  // how many blocks of just that score fit
} Cut;

DEV Cut find_cut(GLOBAL const Words* scores, int count, int budget, LOCAL int* bins,
                 LOCAL Cut* found, LOCAL float* scratch) {
  Cut cut = {0, budget};
  for (int shift = 24; shift >= 0; shift -= 8) {
    bins[TID] = 0;
    SYNC();
    UNROLL_BY(8) for (int quad = TID; 4 * quad < count; quad += THREADS) {
      const Words four = scores[quad];
      UNROLL for (int i = 0; i < 4; i++) {
        const u32 digits = (four.v[i] ^ cut.score) >> shift;  // under 256 if the higher bytes agree
        if (4 * quad + i < count && digits < 256) LOCAL_INCREMENT(bins + 255 - digits);
      }
    }
    SYNC();
    const int own = bins[TID], better = sum_before(own, scratch);
    if (better < cut.ties && cut.ties <= better + own) {
      found->score = cut.score | (u32)(255 - TID) << shift;
      found->ties = cut.ties - better;
    }
    SYNC();
    cut = *found;
  }
  return cut;
}

// A block per row of `all_scores`.
KERNEL(pick_blocks, THREADS, GLOBAL const u32* all_scores, int stride, GLOBAL const int* positions,
       int budget, int first_row, GLOBAL int* lists) {
  SHARED(float, scratch, THREADS / WARP);
  SHARED(int, bins, THREADS);
  SHARED(Cut, found, 1);
  const int length = greatest(0, positions[first_row + BID_X] + 1), count = length / BLOCK_TOKENS;
  const int unfinished = length % BLOCK_TOKENS ? count : -1;
  GLOBAL int* list = lists + (u64)(first_row + BID_X) * (budget + 1);
  if (count <= budget) {
    for (int i = TID; i <= budget; i += THREADS) {
      list[i] = i < count ? i : i == count ? unfinished : -1;
    }
    return;
  }
  GLOBAL const Words* scores = (GLOBAL const Words*)(all_scores + (u64)BID_X * stride);
  const Cut cut = find_cut(scores, count, budget, bins, found, scratch);

  // Each thread has a run of blocks, so that the list comes out in order.
  const int quads = (count + 4 * THREADS - 1) / (4 * THREADS), first = TID * quads;
  const int end = least(first + quads, (count + 3) / 4);
  int above = 0, equal = 0;
  UNROLL_BY(8) for (int quad = first; quad < end; quad++) {
    const Words four = scores[quad];
    UNROLL for (int i = 0; i < 4; i++) {
      above += 4 * quad + i < count && four.v[i] > cut.score;
      equal += 4 * quad + i < count && four.v[i] == cut.score;
    }
  }
  int ties = sum_before(equal, scratch);
  int at = sum_before(above, scratch) + least(ties, cut.ties);
  UNROLL_BY(8) for (int quad = first; quad < end; quad++) {
    const Words four = scores[quad];
    UNROLL for (int i = 0; i < 4; i++) {
      const bool fits = four.v[i] == cut.score ? ties++ < cut.ties : four.v[i] > cut.score;
      if (fits && 4 * quad + i < count) list[at++] = 4 * quad + i;
    }
  }
  if (TID == 0) list[budget] = unfinished;
}
