#include "common.h"

#define MOST_EXPERTS 1024
#define OWN (MOST_EXPERTS / THREADS)
#define TEAM 8
#define TEAMS (THREADS / TEAM)

// Each team has an expert at least as good as its best, so the k-th best of those is a floor under
// the k best of all. Thread t < TEAMS tries team t's.
DEV void find_floor(LOCAL const float* bests, int top_k, LOCAL float* lowest) {
  int rank = 0;
  UNROLL for (int other = 0; other < TEAMS; other++) {
    rank += other < TID ? bests[other] >= bests[TID] : bests[other] > bests[TID];
  }
  if (rank == top_k - 1) *lowest = bests[TID];
}

// A block per row. The few experts above the floor rank themselves, by counting those ahead.
KERNEL(route, THREADS, GLOBAL const float* all_logits, GLOBAL const int* positions, GLOBAL int* ids,
       GLOBAL float* weights, int experts, int top_k) {
  SHARED(float, logits, MOST_EXPERTS);
  SHARED(int, candidates, MOST_EXPERTS);
  SHARED(float, bests, THREADS);
  SHARED(float, lowest, 1);
  SHARED(int, count, 1);
  const bool live = positions[BID_X] >= 0;
  const int dealt = TID % TEAM * TEAMS + TID / TEAM;  // so that few experts still reach every team
  float own[OWN], best = -INF;
  UNROLL for (int i = 0; i < OWN; i++) {
    const int expert = i * THREADS + dealt;
    own[i] = expert < experts ? all_logits[(u64)BID_X * experts + expert] : -INF;
  }
  UNROLL for (int i = 0; i < OWN; i++) {
    own[i] = own[i] == own[i] ? own[i] : INF;
    best = FMAX(best, own[i]);
  }
  best = lane_max(best, TEAM);
  if (TID % TEAM == 0) bests[TID / TEAM] = best;
  if (TID == 0) lowest[0] = -INF, count[0] = 0;
  SYNC();
  if (TID < TEAMS) find_floor(bests, top_k, lowest);
  SYNC();
  UNROLL for (int i = 0; i < OWN; i++) {
    if (i * THREADS + dealt >= experts || own[i] < lowest[0]) continue;
    const int at = LOCAL_INCREMENT(count);
    logits[at] = own[i];
    candidates[at] = i * THREADS + dealt;
  }
  SYNC();

  const u64 first = (u64)BID_X * top_k;
  for (int at = TID; at < count[0]; at += THREADS) {
    int rank = 0;
    UNROLL_BY(4) for (int other = 0; other < count[0]; other++) {
      const bool wins_a_tie = candidates[other] < candidates[at];
      rank += wins_a_tie ? logits[other] >= logits[at] : logits[other] > logits[at];
    }
    if (rank < top_k) {
      ids[first + rank] = live ? candidates[at] : -1;
      bests[rank] = logits[at];
    }
  }
  SYNC();

  if (TID >= top_k) return;
  float total = 0.0f;
  UNROLL_BY(4) for (int rank = 0; rank < top_k; rank++) total += EXP(bests[rank] - bests[0]);
  weights[first + TID] = live ? EXP(bests[TID] - bests[0]) / total : 0.0f;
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
