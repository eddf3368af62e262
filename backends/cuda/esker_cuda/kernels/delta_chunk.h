// All of delta_rule.cu's formulas that does not depend on the state, for one head and chunk.
#pragma once
#include "delta_inputs.h"
#include "split_floats.h"

#define CHUNK 16
#define PREPARERS (CHUNK * TEAM)
#define SQUARES (HEAD / 16)

struct Chunk {
  SplitRows<HEAD> queries, keys;
  ALIGNED(8) float decay[CHUNK][CHUNK + 2], decay_from_start[CHUNK], strength[CHUNK];
  // The factors of change(s) in change(t) and in answer(t).
  ALIGNED(8) float in_change[CHUNK][CHUNK + 2], in_answer[CHUNK][CHUNK + 2];
};

// A thread's part of its team's token, and of the chunk's alphas.
struct Given {
  Share query, key;
  float beta, alphas[2];
};

DEV void stage_vector(const Share& own, float length, SplitRows<HEAD>& rows) {
  const float factor = length * rsqrtf(squared_length(own));
  UNROLL for (int q = 0; q < OWN_QUADS; q++) {
    rows.store(TID / TEAM, 4 * (q * TEAM + TID % TEAM), scaled(factor, own.quad[q]));
  }
}

// Tokens from `count` on change nothing.
DEV void stage(const Given& given, int count, float rate, float bias, Chunk& chunk) {
  const int token = TID / TEAM, lane = TID % TEAM;
  stage_vector(given.query, 1.0f / SQRT((float)HEAD), chunk.queries);
  stage_vector(given.key, 1.0f, chunk.keys);

  // Products, since differences of summed logarithms lose a weak decay that follows a strong one.
  float decays[2];
  UNROLL for (int i = 0; i < 2; i++) {
    const float decay = decay_of(rate, given.alphas[i] + bias);
    decays[i] = 2 * lane + i < least(token + 1, count) ? decay : 1.0f;
  }
  float all = decays[0] * decays[1], later = 1.0f;
  UNROLL for (int step = 1; step < TEAM; step *= 2) {
    const float others = SHUFFLE_XOR(all, step);
    if (!(lane & step)) later *= others;
    all *= others;
  }
  chunk.decay[token][2 * lane] = later * decays[1];
  chunk.decay[token][2 * lane + 1] = later;
  if (lane == 0) {
    chunk.decay_from_start[token] = all;
    chunk.strength[token] = token < count ? sigmoid(given.beta) : 0.0f;
  }
}

// A warp fills one of a staged chunk's tables of factors.
template <bool kOfAnswers>
DEV void tabulate(Chunk& chunk) {
  const SplitRows<HEAD>& vectors = kOfAnswers ? chunk.queries : chunk.keys;
  Square products[2] = {};  // one sum would wait for itself
  UNROLL for (int at = 0; at < SQUARES; at++) {
    add_product(products[at % 2], vectors.square<kLeft>(at), chunk.keys.square<kRight>(at));
  }
  EACH_ELEMENT(half, i) {
    const int t = row_of(i), s = column_of(half, i);
    const float factor =
        (products[0].half[half][i] + products[1].half[half][i]) * chunk.decay[t][s];
    if (kOfAnswers) chunk.in_answer[t][s] = s <= t ? factor : 0.0f;
    if (!kOfAnswers) chunk.in_change[t][s] = s < t ? -chunk.strength[t] * factor : 0.0f;
  }
}
