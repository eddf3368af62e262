// Attention with a block for each row, KV head and split: for windows, and for sparse prompts. What
// the row sees is dealt out to the splits in tiles. `sharing` query heads use each KV head.
#if WARP == 16 && HEAD > 64  // Arc needs its larger register file
#define BLOCKS_AT_ONCE 1
#endif
#include "pages.h"
#include "seen.h"

#define MOST_SHARING (THREADS / 16)
#define TILE (HEAD > 128 ? 32 : 64)
#define PARTS (THREADS / TILE)  // threads that share a key
#define TURNS(count) (((count) + THREADS - 1) / THREADS)
#define OWN_QUADS TURNS(MOST_SHARING* QUADS)

DEV void score_keys(Vector key, int count, int sharing, LOCAL const Floats* queries,
                    LOCAL float* scores) {
  Words own[OCTETS / PARTS];
  UNROLL for (int i = 0; i < OCTETS / PARTS; i++) own[i] = read_octet(key, i * PARTS + TID % PARTS);
  UNROLL_BY(1) for (int head = 0; head < sharing; head++) {
    float low = 0.0f, high = 0.0f;
    UNROLL for (int i = 0; i < OCTETS / PARTS; i++) {
      LOCAL const Floats* query = queries + head * QUADS + 2 * (i * PARTS + TID % PARTS);
      low = dot4(from_halves(own[i].v[0], own[i].v[1]), query[0], low);
      high = dot4(from_halves(own[i].v[2], own[i].v[3]), query[1], high);
    }
    const float score = lane_sum(low + high, PARTS);
    if (TID % PARTS == 0) scores[head * TILE + TID / PARTS] = TID / PARTS < count ? score : -INF;
  }
}

// Sixteen lanes per head turn its scores into weights, relative to the largest score so far.
DEV void weigh(LOCAL float* scores, int sharing, LOCAL float* rescales, float* largest,
               float* total) {
  const int head = TID / 16;
  float own[TILE / 16], top = *largest, sum = 0.0f;
  UNROLL for (int i = 0; i < TILE / 16; i++) {
    own[i] = head < sharing ? scores[head * TILE + 16 * i + TID % 16] : 0.0f;
    top = FMAX(top, own[i]);
  }
  top = lane_max(top, 16);
  UNROLL for (int i = 0; i < TILE / 16; i++) {
    const float weight = EXP(own[i] - top);
    scores[head * TILE + 16 * i + TID % 16] = weight;
    sum += weight;
  }
  const float rescale = EXP(*largest - top);
  *total = FMA(*total, rescale, lane_sum(sum, 16));
  *largest = top;
  if (TID % 16 == 0) rescales[head] = rescale;
}

// Writes [row of this launch, head, split] of `partials` (HEAD sums) and of `stats` (largest score,
// total weight). With one split and null `stats`, `partials` is the op's result.
KERNEL(attend_split, THREADS, GLOBAL const float* all_queries, GLOBAL const int* positions,
       GLOBAL const int* sequences, GLOBAL const u64* table, int offset, int heads, int sharing,
       float scale, GLOBAL const int* lists, int budget, int first_row, int most_splits,
       GLOBAL float* partials, GLOBAL float* stats) {
  SHARED(Floats, queries, MOST_SHARING * QUADS);
  SHARED(Words, values, TILE * OCTETS);
  SHARED(float, scores, MOST_SHARING* TILE);
  SHARED(float, factors, MOST_SHARING);
  SHARED(Place, places, TILE);
  const int row = first_row + BID_Y / heads, head = BID_Y % heads, units = sharing * QUADS;
  const u64 row_start = ((u64)row * heads + head) * sharing * HEAD;
  const Seen seen = seen_by(row, positions[row], lists, budget);
  const int splits = splits_for(seen, TILE, most_splits);
  if (BID_X >= splits) return;
  const Pages pages = {table, sequences[row], offset, heads};
  for (int i = TID; i < units; i += THREADS) {
    queries[i] = scaled(scale, load4(all_queries + row_start + 4 * i));
  }

  float largest = -INF, total = 0.0f;
  Floats sums[OWN_QUADS];
  UNROLL for (int turn = 0; turn < OWN_QUADS; turn++) sums[turn] = splat(0.0f);

  for (int first = BID_X * TILE; first < seen.count; first += splits * TILE) {
    const int count = least(TILE, seen.count - first);
    if (TID < TILE) places[TID] = place_of(pages, position_of(seen, first + least(TID, count - 1)));
    SYNC();
    Words ahead[TURNS(TILE * OCTETS)];  // values are on their way while the keys are scored
    UNROLL for (int turn = 0; turn < TURNS(TILE * OCTETS); turn++) {
      const int i = turn * THREADS + TID;
      ahead[turn] = read_octet(value_at(places[i / OCTETS], heads, head), i % OCTETS);
      if (WARP == 16) values[i] = ahead[turn];  // Arc has no registers to hold them in
    }
    score_keys(key_at(places[TID / PARTS], heads, head), count, sharing, queries, scores);
    UNROLL for (int turn = 0; turn < TURNS(TILE * OCTETS); turn++) {
      if (WARP > 16) values[turn * THREADS + TID] = ahead[turn];
    }
    SYNC();
    weigh(scores, sharing, factors, &largest, &total);
    SYNC();

    UNROLL for (int turn = 0; turn < OWN_QUADS; turn++) {
      const int unit = turn * THREADS + TID;
      if (unit >= units) continue;
      sums[turn] = scaled(factors[unit / QUADS], sums[turn]);
      UNROLL_BY(8) for (int token = 0; token < count; token++) {
        const u64 bits = ((LOCAL const u64*)values)[token * QUADS + unit % QUADS];
        const Floats value = from_halves((u32)bits, (u32)(bits >> 32));
        sums[turn] = add_scaled(sums[turn], scores[unit / QUADS * TILE + token], value);
      }
    }
  }

  SYNC();
  if (TID % 16 == 0) factors[TID / 16] = 1.0f / total;
  SYNC();
  UNROLL for (int turn = 0; turn < OWN_QUADS; turn++) {
    const int unit = turn * THREADS + TID;
    if (unit >= units) continue;
    const int slot = (BID_Y * sharing + unit / QUADS) * most_splits + BID_X;
    if (stats) store4(partials + slot * HEAD + 4 * (unit % QUADS), sums[turn]);
    if (!stats) store4(partials + row_start + 4 * unit, scaled(factors[unit / QUADS], sums[turn]));
  }
  if (stats && TID % 16 == 0 && TID / 16 < sharing) {
    const int slot = (BID_Y * sharing + TID / 16) * most_splits + BID_X;
    stats[2 * slot] = largest;
    stats[2 * slot + 1] = total;
  }
}
