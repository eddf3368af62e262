#include "common.h"

#define MOST_EXPERTS 1024

// A block per row. Each expert finds its own rank by counting those that beat it.
KERNEL(route, THREADS, GLOBAL const float* all_logits, GLOBAL const int* positions, GLOBAL int* ids,
       GLOBAL float* weights, int experts, int top_k) {
  SHARED(float, logits, MOST_EXPERTS);
  SHARED(float, best, THREADS);
  const bool live = positions[BID_X] >= 0;
  const u64 first = (u64)BID_X * top_k;
  for (int expert = TID; expert < experts; expert += THREADS) {
    const float logit = all_logits[(u64)BID_X * experts + expert];
    logits[expert] = logit == logit ? logit : INF;
  }
  SYNC();

  for (int expert = TID; expert < experts; expert += THREADS) {
    const float logit = logits[expert];
    int rank = 0;
    UNROLL_BY(16) for (int other = 0; other < experts; other++) {
      rank += other < expert ? logits[other] >= logit : logits[other] > logit;
    }
    if (rank < top_k) {
      ids[first + rank] = live ? expert : -1;
      best[rank] = logit;
    }
  }
  SYNC();

  if (TID >= top_k) return;
  float total = 0.0f;
  for (int rank = 0; rank < top_k; rank++) total += EXP(best[rank] - best[0]);
  weights[first + TID] = live ? EXP(best[TID] - best[0]) / total : 0.0f;
}

// Lists the pairs of row and choice that picked expert BID_X. Their order changes no result.
KERNEL(group_pairs, THREADS, GLOBAL const int* ids, int rows, int top_k, GLOBAL int* members,
       GLOBAL int* counts) {
  SHARED(int, count, 1);
  if (TID == 0) count[0] = 0;
  SYNC();
  UNROLL_BY(4) for (int pair = TID; pair < rows * top_k; pair += THREADS) {
    if (ids[pair] == BID_X) members[(u64)BID_X * rows + LOCAL_INCREMENT(count)] = pair;
  }
  SYNC();
  if (TID == 0) counts[BID_X] = count[0];
}
