// Attention on matrix cores: a warp's 16 queries meet tiles of keys, with a running softmax.
// Queries and attention weights are rounded to float16.
#pragma once
#include "pages.h"
#include "tensor_cores.h"

constexpr int KEY_TILE = HEAD > 128 ? 32 : 64;
constexpr int STRIDE = HEAD + 8;  // keeps the rows of a matrix on different banks

struct Tiles {
  u16 keys[KEY_TILE * STRIDE], values[KEY_TILE * STRIDE];
};

// Index [2] is the lane's upper and lower query. Each query is spread over four lanes.
struct Queries {
  u32 halves[HEAD / 16][4];
  int last[2];  // the last position that it may see
  float largest[2], total[2];
  float sums[HEAD / 8][4];
};

DEV void begin(Queries& q, int side, const float* query, int last) {
  UNROLL for (int i = 0; i < HEAD / 8; i++) {
    const float2 pair = ((const float2*)query)[4 * i + LANE % 4];
    q.halves[i / 2][2 * (i % 2) + side] = pack_halves(pair.x, pair.y);
    q.sums[i][2 * side] = q.sums[i][2 * side + 1] = 0.0f;
  }
  q.last[side] = last;
  q.largest[side] = -1e30f;  // finite, since a warp may see no key at all
  q.total[side] = 0.0f;
}

// Rows from `count` on may hold anything, and become zeros.
template <int BLOCK>
DEV void fetch(u16* tile, const u16* source, int count) {
  UNROLL for (int i = TID; i < KEY_TILE * HEAD / 8; i += BLOCK) {
    const int row = i / (HEAD / 8), column = 8 * (i % (HEAD / 8));
    start_copy(tile + row * STRIDE + column, source + 8 * i, row < count);
  }
}

template <int KEYS>
DEV void score(const Queries& q, const u16* keys, float (&scores)[KEYS / 8][4]) {
  UNROLL for (int k = 0; k < HEAD / 32; k++) {
    UNROLL for (int n = 0; n < KEYS / 8; n++) {
      u32 b[4];
      load_matrices(b, keys + (8 * n + LANE % 8) * STRIDE + 32 * k + 8 * (LANE / 8));
      multiply_halves(scores[n], q.halves[2 * k], b[0], b[1]);
      multiply_halves(scores[n], q.halves[2 * k + 1], b[2], b[3]);
    }
  }
}

// Turns the scores of positions `first` onwards into weights, relative to the largest so far.
template <int KEYS>
DEV void weigh(Queries& q, float (&scores)[KEYS / 8][4], int first, float scale) {
  UNROLL for (int side = 0; side < 2; side++) {
    const int visible = q.last[side] - first - 2 * (LANE % 4);
    float top = q.largest[side];
    UNROLL for (int i = 0; i < KEYS / 4; i++) {
      float& score = scores[i / 2][2 * side + i % 2];
      score = 8 * (i / 2) + i % 2 <= visible ? scale * score : -INF;
      top = FMAX(top, score);
    }
    top = lane_max(top, 4);
    const float rescale = EXP(q.largest[side] - top);
    q.largest[side] = top;
    q.total[side] *= rescale;
    UNROLL for (int i = 0; i < KEYS / 4; i++) {
      float& score = scores[i / 2][2 * side + i % 2];
      score = EXP(score - top);
      q.total[side] += score;
    }
    UNROLL for (int i = 0; i < HEAD / 4; i++) q.sums[i / 2][2 * side + i % 2] *= rescale;
  }
}

template <int KEYS>
DEV void add_values(Queries& q, const float (&weights)[KEYS / 8][4], const u16* values) {
  UNROLL for (int k = 0; k < KEYS / 16; k++) {
    u32 a[4], b[4];
    UNROLL for (int i = 0; i < 4; i++) {
      const float* pair = weights[2 * k + i / 2] + 2 * (i % 2);
      a[i] = pack_halves(pair[0], pair[1]);
    }
    UNROLL for (int n = 0; n < HEAD / 16; n++) {
      load_matrices_transposed(b,
                               values + (16 * k + LANE % 16) * STRIDE + 16 * n + 8 * (LANE / 16));
      multiply_halves(q.sums[2 * n], a, b[0], b[1]);
      multiply_halves(q.sums[2 * n + 1], a, b[2], b[3]);
    }
  }
}

// Takes a tile every `step` positions from `first` to `length`. Of each, the warp has KEYS keys
// from `own`. The next keys arrive while values are summed, and the next values during the scores.
template <int BLOCK, int KEYS>
DEV void attend(Queries& q, Tiles& tiles, Pages pages, int head, int first, int step, int length,
                int own, float scale) {
  const u16* keys = key_at(pages, head, first);
  fetch<BLOCK>(tiles.keys, keys, length - first);
  end_batch_of_copies();
  for (; first < length; first += step) {
    fetch<BLOCK>(tiles.values, keys + values_after(pages), length - first);
    end_batch_of_copies();
    const bool more = first + step < length;
    if (more) keys = key_at(pages, head, first + step);
    await_earlier_copies();
    float scores[KEYS / 8][4] = {};
    score<KEYS>(q, tiles.keys + own * STRIDE, scores);
    SYNC();

    if (more) fetch<BLOCK>(tiles.keys, keys, length - first - step);
    end_batch_of_copies();
    weigh<KEYS>(q, scores, first + own, scale);
    await_earlier_copies();
    add_values<KEYS>(q, scores, tiles.values + own * STRIDE);
    SYNC();
  }
  UNROLL for (int side = 0; side < 2; side++) q.total[side] = lane_sum(q.total[side], 4);
}
