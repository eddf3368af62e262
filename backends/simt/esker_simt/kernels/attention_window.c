// Attention for a window. A row's positions are dealt out in tiles to SPLITS blocks per KV head.
// -DSHARING query heads use each KV head.
#include "pages.h"

#define TILE (HEAD > 128 ? 32 : 64)
#define PARTS (THREADS / TILE)  // threads that share a key
#define QUADS (HEAD / 4)
#define OCTETS (HEAD / 8)
#define TURNS(count) (((count) + THREADS - 1) / THREADS)

DEV void score_tile(GLOBAL const u16* keys, int count, LOCAL const Floats* queries,
                    LOCAL float* scores) {
  const int token = TID / PARTS;
  GLOBAL const u16* key = keys + least(token, count - 1) * HEAD;
  float sums[SHARING] = {0.0f};
  UNROLL for (int turn = 0; turn < (OCTETS + PARTS - 1) / PARTS; turn++) {
    const int octet = turn * PARTS + TID % PARTS;
    if (octet >= OCTETS) break;
    const Words bits = read_words(key + 8 * octet);
    const Floats low = from_halves(bits.v[0], bits.v[1]), high = from_halves(bits.v[2], bits.v[3]);
    UNROLL for (int head = 0; head < SHARING; head++) {
      LOCAL const Floats* query = queries + head * QUADS + 2 * octet;
      sums[head] = dot4(high, query[1], dot4(low, query[0], sums[head]));
    }
  }
  UNROLL for (int head = 0; head < SHARING; head++) {
    const float score = lane_sum(sums[head], PARTS);
    if (TID % PARTS == 0) scores[head * TILE + token] = token < count ? score : -INF;
  }
}

// Sixteen lanes per head turn its scores into weights, relative to the largest score so far.
DEV void weigh_tile(LOCAL float* scores, LOCAL float* rescales, float* largest, float* total) {
  const int head = TID / 16;
  float own[TILE / 16], top = *largest, sum = 0.0f;
  UNROLL for (int i = 0; i < TILE / 16; i++) {
    own[i] = head < SHARING ? scores[head * TILE + 16 * i + TID % 16] : 0.0f;
    top = FMAX(top, own[i]);
  }
  top = lane_max(top, 16);
  UNROLL for (int i = 0; i < TILE / 16; i++) {
    const float weight = EXP(own[i] - top);
    if (head < SHARING) scores[head * TILE + 16 * i + TID % 16] = weight;
    sum += weight;
  }
  const float rescale = EXP(*largest - top);
  *total = FMA(*total, rescale, lane_sum(sum, 16));
  *largest = top;
  if (TID % 16 == 0) rescales[head] = rescale;
}

// Writes [row, head, split] of `partials` (HEAD sums) and of `stats` (largest score, total weight).
KERNEL(attend_split, THREADS, GLOBAL const float* all_queries, GLOBAL const int* positions,
       GLOBAL const int* sequences, GLOBAL const u64* table, int offset, int heads, float scale,
       GLOBAL float* partials, GLOBAL float* stats) {
  SHARED(Floats, queries, SHARING * QUADS);
  SHARED(Words, values, TILE * OCTETS);
  SHARED(float, scores, SHARING* TILE);
  SHARED(float, rescales, THREADS / 16);
  const int row = BID_Y / heads, length = positions[row] + 1, first_head = BID_Y * SHARING;
  if (BID_X * TILE >= length) return;
  const Pages pages = {table, sequences[row], offset, heads};
  for (int i = TID; i < SHARING * QUADS; i += THREADS) {
    queries[i] = add_scaled(splat(0.0f), scale, load4(all_queries + first_head * HEAD + 4 * i));
  }

  float largest = -INF, total = 0.0f;
  Floats sums[TURNS(SHARING * QUADS)];
  UNROLL for (int turn = 0; turn < TURNS(SHARING * QUADS); turn++) sums[turn] = splat(0.0f);

  for (int first = BID_X * TILE; first < length; first += SPLITS * TILE) {
    GLOBAL const u16* keys = key_at(pages, BID_Y % heads, first);
    const int count = least(TILE, length - first);
    Words ahead[TURNS(TILE * OCTETS)];  // values are on their way while the keys are scored
    UNROLL for (int turn = 0; turn < TURNS(TILE * OCTETS); turn++) {
      const int i = least(turn * THREADS + TID, count * OCTETS - 1);
      ahead[turn] = read_words(keys + values_after(pages) + 8 * i);
    }
    SYNC();
    score_tile(keys, count, queries, scores);
    UNROLL for (int turn = 0; turn < TURNS(TILE * OCTETS); turn++) {
      if (turn * THREADS + TID < TILE * OCTETS) values[turn * THREADS + TID] = ahead[turn];
    }
    SYNC();
    weigh_tile(scores, rescales, &largest, &total);
    SYNC();

    UNROLL for (int turn = 0; turn < TURNS(SHARING * QUADS); turn++) {
      const int unit = least(turn * THREADS + TID, SHARING * QUADS - 1), head = unit / QUADS;
      sums[turn] = add_scaled(splat(0.0f), rescales[head], sums[turn]);
      UNROLL_BY(8) for (int token = 0; token < count; token++) {
        const u64 bits = ((LOCAL const u64*)values)[token * QUADS + unit % QUADS];
        const Floats value = from_halves((u32)bits, (u32)(bits >> 32));
        sums[turn] = add_scaled(sums[turn], scores[head * TILE + token], value);
      }
    }
  }

  UNROLL for (int turn = 0; turn < TURNS(SHARING * QUADS); turn++) {
    const int unit = turn * THREADS + TID, slot = (first_head + unit / QUADS) * SPLITS + BID_X;
    if (unit < SHARING * QUADS) store4(partials + slot * HEAD + 4 * (unit % QUADS), sums[turn]);
  }
  if (TID % 16 == 0 && TID / 16 < SHARING) {
    const int slot = (first_head + TID / 16) * SPLITS + BID_X;
    stats[2 * slot] = largest;
    stats[2 * slot + 1] = total;
  }
}
