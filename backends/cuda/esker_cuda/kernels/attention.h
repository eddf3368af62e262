// Attention on matrix cores: a warp's 16 queries meet tiles of keys, with a running softmax.
// Queries and attention weights are rounded to float16.
#pragma once
#include "pages.h"
#include "seen.h"
#include "tensor_cores.h"

constexpr int BLOCK = 128, WARPS = BLOCK / WARP;
constexpr int KEY_TILE = HEAD > 128 ? 32 : 64;
constexpr int STRIDE = HEAD + 8;  // keeps the rows of a matrix on different banks

using Scores = float[KEY_TILE / 8][4];

struct Tiles {
  u16 keys[KEY_TILE * STRIDE], values[KEY_TILE * STRIDE];
};

// Index [2] is the lane's upper and lower query. Each query is spread over four lanes.
// The warp sums COLUMNS of the values.
template <int COLUMNS>
struct Queries {
  // Wide sums leave no registers for the queries' last columns, which then lie in shared memory.
  static constexpr int HELD = COLUMNS > 128 ? 9 : HEAD / 16, PARKED = HEAD / 16 - HELD;
  Words held[HELD], *parked;
  __device__ Words& halves(int k) { return k < HELD ? held[k] : parked[(k - HELD) * BLOCK]; }

  int last[2];  // the last position that it may see
  float largest[2], total[2];
  float sums[COLUMNS / 8][4];
};

template <int COLUMNS>
DEV void begin(Queries<COLUMNS>& q, int side, const float* query, int last) {
  UNROLL for (int i = 0; i < HEAD / 8; i++) {
    const float2 pair = ((const float2*)query)[4 * i + LANE % 4];
    q.halves(i / 2).v[2 * (i % 2) + side] = pack_halves(pair.x, pair.y);
  }
  UNROLL for (int i = 0; i < COLUMNS / 4; i++) q.sums[i / 2][2 * side + i % 2] = 0.0f;
  q.last[side] = last;
  q.largest[side] = -1e30f;  // finite, since a warp may see no key at all
  q.total[side] = 0.0f;
}

// Lane b of each warp finds block b of the tile that starts at `first`.
DEV Place find_blocks(Pages pages, Seen seen, int first) {
  const int block = least(first + LANE * BLOCK_TOKENS % KEY_TILE, seen.count - 1) / BLOCK_TOKENS;
  return place_of(pages, position_of(seen, block * BLOCK_TOKENS));
}

// Rows from `count` on may hold anything, and become zeros.
template <Vector (*vector_of)(Place, int, int)>
DEV void fetch(u16* tile, Place found, int heads, int head, int count) {
  constexpr int UNITS = KEY_TILE / BLOCK_TOKENS * OCTETS;
  UNROLL for (int turn = 0; turn < UNITS; turn += BLOCK) {
    const u32 i = turn + TID;
    const Vector vector = vector_of(__shfl_sync(0xffffffffu, found, i / OCTETS), heads, head);
    if (UNITS % BLOCK && i >= UNITS) break;
    UNROLL for (int token = 0; token < BLOCK_TOKENS; token++) {
      const int row = i / OCTETS * BLOCK_TOKENS + token, octet = token * OCTETS + i % OCTETS;
      Words* target = (Words*)(tile + row * STRIDE) + i % OCTETS;
      if (vector.bits == 16) {
        start_copy(target, vector.codes + 16 * octet, row < count);
      } else {
        const Words halves = read_octet(vector, octet);
        *target = row < count ? halves : Words{};
      }
    }
  }
}

template <int KEYS, int COLUMNS>
DEV void score(Queries<COLUMNS>& q, const u16* keys, float (&scores)[KEYS / 8][4]) {
  UNROLL for (int k = 0; k < HEAD / 32; k++) {
    const Words low = q.halves(2 * k), high = q.halves(2 * k + 1);
    UNROLL for (int n = 0; n < KEYS / 8; n++) {
      u32 b[4];
      load_matrices(b, keys + (8 * n + LANE % 8) * STRIDE + 32 * k + 8 * (LANE / 8));
      multiply_halves(scores[n], low.v, b[0], b[1]);
      multiply_halves(scores[n], high.v, b[2], b[3]);
    }
  }
}

// Turns the scores of positions `first` onwards into weights, relative to the largest so far.
template <int COLUMNS>
DEV void weigh(Queries<COLUMNS>& q, Scores& scores, int first, float scale) {
  UNROLL for (int side = 0; side < 2; side++) {
    const int visible = q.last[side] - first - 2 * (LANE % 4);
    float top = q.largest[side];
    UNROLL for (int i = 0; i < KEY_TILE / 4; i++) {
      float& score = scores[i / 2][2 * side + i % 2];
      score = 8 * (i / 2) + i % 2 <= visible ? scale * score : -INF;
      top = FMAX(top, score);
    }
    top = lane_max(top, 4);
    const float rescale = EXP(q.largest[side] - top);
    q.largest[side] = top;
    q.total[side] *= rescale;
    UNROLL for (int i = 0; i < KEY_TILE / 4; i++) {
      float& score = scores[i / 2][2 * side + i % 2];
      score = EXP(score - top);
      q.total[side] += score;
    }
    UNROLL for (int i = 0; i < COLUMNS / 4; i++) q.sums[i / 2][2 * side + i % 2] *= rescale;
  }
}

template <int COLUMNS>
DEV void add_values(Queries<COLUMNS>& q, const Scores& weights, const u16* values) {
  UNROLL for (int k = 0; k < KEY_TILE / 16; k++) {
    u32 a[4], b[4];
    UNROLL for (int i = 0; i < 4; i++) {
      const float* pair = weights[2 * k + i / 2] + 2 * (i % 2);
      a[i] = pack_halves(pair[0], pair[1]);
    }
    UNROLL for (int n = 0; n < COLUMNS / 16; n++) {
      load_matrices_transposed(b,
                               values + (16 * k + LANE % 16) * STRIDE + 16 * n + 8 * (LANE / 16));
      multiply_halves(q.sums[2 * n], a, b[0], b[1]);
      multiply_halves(q.sums[2 * n + 1], a, b[2], b[3]);
    }
  }
}

// Takes a tile every `step` of what is seen, from `first`. The next keys arrive while values are
// summed, and the next values during the scores. `score_tile` gives a tile's scores, and ends
// with a SYNC. The warp sums the columns from `column`.
template <int COLUMNS, typename ScoreTile>
DEV void attend(Queries<COLUMNS>& q, Tiles& tiles, Pages pages, Seen seen, int head, int first,
                int step, int column, float scale, ScoreTile score_tile) {
  Place found = find_blocks(pages, seen, first);
  fetch<key_at>(tiles.keys, found, pages.heads, head, seen.count - first);
  end_batch_of_copies();
  for (; first < seen.count; first += step) {
    fetch<value_at>(tiles.values, found, pages.heads, head, seen.count - first);
    end_batch_of_copies();
    found = find_blocks(pages, seen, first + step);
    await_earlier_copies();
    Scores scores = {};
    score_tile(scores);

    const int rest = seen.count - first - step;
    if (rest > 0) fetch<key_at>(tiles.keys, found, pages.heads, head, rest);
    end_batch_of_copies();
    weigh(q, scores, first, scale);
    await_earlier_copies();
    add_values(q, scores, tiles.values + column);
    SYNC();
  }
  UNROLL for (int side = 0; side < 2; side++) q.total[side] = lane_sum(q.total[side], 4);
}

// `target` is where the warp's first column of the query goes.
template <int COLUMNS>
DEV void store_sums(const Queries<COLUMNS>& q, int side, float factor, float* target) {
  UNROLL for (int n = 0; n < COLUMNS / 8; n++) {
    const float* pair = q.sums[n] + 2 * side;
    ((float2*)target)[4 * n + LANE % 4] = {pair[0] * factor, pair[1] * factor};
  }
}
