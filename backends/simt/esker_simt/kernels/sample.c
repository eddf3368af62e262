// Sampling without a sort. Every cut is a distance below the best logit, found by bisection, and
// tiles whose own best lies further down are never read.
#include "common.h"

#define TILE 64
#define CHUNK (4 * THREADS)

typedef struct {
  float temperature;
  int top_k;
  float top_p, min_p;
  u32 key[2];
  int adjustments, masked;
} Sampler;

typedef struct {
  int token;
  float divisor, shift;
} Adjustment;

// Adjusts chunk BID_X of row BID_Y, pads it with minus infinity, and notes each tile's best.
KERNEL(adjust_logits, THREADS, GLOBAL const float* logits, GLOBAL const Sampler* samplers,
       GLOBAL const Adjustment* adjustments, int most_adjustments, GLOBAL const u32* masks,
       int vocabulary, int padded, GLOBAL float* adjusted, GLOBAL float* tile_bests) {
  SHARED(float, chunk, CHUNK);
  const int first = BID_X * CHUNK;
  for (int i = TID; i < CHUNK; i += THREADS) {
    chunk[i] = first + i < vocabulary ? logits[(u64)BID_Y * vocabulary + first + i] : -INF;
  }
  SYNC();
  for (int i = TID; i < samplers[BID_Y].adjustments; i += THREADS) {
    const Adjustment change = adjustments[BID_Y * most_adjustments + i];
    const int at = change.token - first;
    if (at < 0 || at >= CHUNK) continue;
    const float logit = chunk[at];
    chunk[at] = (logit > 0.0f ? logit / change.divisor : logit * change.divisor) + change.shift;
  }
  SYNC();

  Floats own = ((LOCAL const Floats*)chunk)[TID];
  const int token = first + 4 * TID;
  if (samplers[BID_Y].masked && token < vocabulary) {
    const u32 allowed = masks[BID_Y * ((vocabulary + 31) / 32) + token / 32] >> token % 32;
    UNROLL for (int i = 0; i < 4; i++) own.v[i] -= allowed >> i & 1 ? 0.0f : INF;
  }
  const u64 at = (u64)BID_Y * padded + token;
  store4(adjusted + at, own);
  float best = -INF;
  UNROLL for (int i = 0; i < 4; i++) best = FMAX(best, own.v[i] == own.v[i] ? own.v[i] : INF);
  best = lane_max(best, TILE / 4);
  if (at % TILE == 0) tile_bests[at / TILE] = best;
}

typedef struct {
  GLOBAL const float* logits;
  GLOBAL const float* tile_bests;
  int tiles;
  float best, temperature;
} Row;

typedef struct {
  float amount;
  float inside, outside;  // the distances of the tokens next to the cut
} Cut;

// How many tokens lie within `distance` of the best, or with `by_mass` how much probability.
DEV Cut cut_at(Row row, float distance, bool by_mass, LOCAL float* scratch) {
  Cut own = {0.0f, 0.0f, INF};
  for (int tile = TID; tile < row.tiles; tile += THREADS) {
    const float nearest = row.best - row.tile_bests[tile];
    if (nearest > distance) {
      own.outside = FMIN(own.outside, nearest);
      continue;
    }
    UNROLL_BY(8) for (int quad = 0; quad < TILE / 4; quad++) {
      const Floats logits = load4(row.logits + tile * TILE + 4 * quad);
      UNROLL for (int i = 0; i < 4; i++) {
        const float below = row.best - logits.v[i];
        if (below > distance) {
          own.outside = FMIN(own.outside, below);
        } else {
          own.amount += by_mass ? EXP(-below / row.temperature) : 1.0f;
          own.inside = FMAX(own.inside, below);
        }
      }
    }
  }
  const Cut all = {block_sum(own.amount, scratch), block_max(own.inside, scratch),
                   -block_max(-own.outside, scratch)};
  return all;
}

// The least distance, up to `high`, that holds `target`. The bounds move to actual tokens, so the
// search takes few turns, and it feels its way down, where more tiles must be read.
DEV float distance_holding(Row row, float target, bool by_mass, float high, LOCAL float* scratch) {
  float low = 0.0f;
  while (low < high) {
    const float middle = low + FMIN(0.5f * (high - low), 1.0f + 0.5f * low);
    const Cut cut = cut_at(row, middle < high ? middle : low, by_mass, scratch);
    if (cut.amount >= target) {
      high = cut.inside;
    } else {
      low = cut.outside;
    }
  }
  return high;
}

DEV u32 mix_bits(u32 h) {
  h = (h ^ h >> 16) * 0x85ebca6bu;
  h = (h ^ h >> 13) * 0xc2b2ae35u;
  return h ^ h >> 16;
}

DEV float gumbel_noise(Sampler sampler, int token) {
  const u32 bits = mix_bits(mix_bits((u32)token ^ sampler.key[0]) + sampler.key[1]);
  return -LOG(-LOG(((float)(bits >> 9) + 0.5f) / 8388608.0f));
}

// A block per row.
KERNEL(pick_token, THREADS, GLOBAL const float* adjusted, GLOBAL const float* tile_bests,
       GLOBAL const Sampler* samplers, int vocabulary, int padded, GLOBAL int* out) {
  SHARED(float, scratch, THREADS / WARP);
  const Sampler sampler = samplers[BID_X];
  const u64 start = (u64)BID_X * padded;
  Row row = {adjusted + start, tile_bests + start / TILE, padded / TILE, -INF, sampler.temperature};
  for (int tile = TID; tile < row.tiles; tile += THREADS) {
    row.best = FMAX(row.best, row.tile_bests[tile]);
  }
  row.best = block_max(row.best, scratch);
  if (FABS(row.best) == INF) {
    if (TID == 0) out[BID_X] = -1;
    return;
  }

  const bool greedy = sampler.temperature == 0.0f;
  float distance = 100.0f * sampler.temperature;  // no noise can lift a token from further down
  if (!greedy && sampler.top_k > 0 && sampler.top_k < vocabulary) {
    distance = distance_holding(row, (float)sampler.top_k, false, distance, scratch);
  }
  if (!greedy && sampler.top_p < 1.0f) {
    const float target = sampler.top_p * cut_at(row, distance, true, scratch).amount;
    distance = distance_holding(row, target, true, distance, scratch);
  }
  if (sampler.min_p > 0.0f) distance = FMIN(distance, -LOG(sampler.min_p) * sampler.temperature);

  float top = -INF;
  int choice = 0;
  for (int tile = TID; tile < row.tiles; tile += THREADS) {
    if (row.best - row.tile_bests[tile] > distance) continue;
    for (int token = tile * TILE; token < (tile + 1) * TILE; token++) {
      const float below = row.best - row.logits[token];
      if (below > distance) continue;
      const float score = greedy ? 0.0f : gumbel_noise(sampler, token) - below / row.temperature;
      if (score > top) top = score, choice = token;
    }
  }
  const bool wins = top == block_max(top, scratch);
  const float lowest_winner = -block_max(wins ? -(float)choice : -INF, scratch);
  if (TID == 0) out[BID_X] = (int)lowest_winner;
}
