// The gated delta rule for a prompt, a chunk of tokens at a time. With S the state before a chunk,
// d(t, s) the decay from token s to token t, and d(t) that from the chunk's start:
//
//   change(t) = strength(t) (value(t) - d(t) S key(t) - sum[s < t] d(t, s) key(t).key(s) change(s))
//   answer(t) = d(t) S query(t) + sum[s <= t] d(t, s) query(t).key(s) change(s)
//   next S    = d(last) S + sum[s] d(last, s) change(s) key(s)'
//
// The first four warps prepare a chunk while the other four apply the one before it. Each of those
// keeps 16 of a head's columns in registers, as the rows of its squares.
#define BLOCKS_AT_ONCE 1
#include "delta_chunk.h"
#include "sequence_rows.h"

#define RULE_THREADS (2 * PREPARERS)
#define COLUMNS (16 * PREPARERS / WARP)

// The state times a chunk's keys and queries.
struct Recalled {
  Square by_keys, by_queries;
};

DEV Recalled recall(const Square (&state)[SQUARES], const Chunk& chunk) {
  Recalled sums = {};
  UNROLL for (int at = 0; at < SQUARES; at++) {
    const Factor<kLeft> own = split<kLeft>(state[at]);
    add_product(sums.by_keys, own, chunk.keys.square<kRight>(at));
    add_product(sums.by_queries, own, chunk.queries.square<kRight>(at));
  }
  return sums;
}

// Adds to each token's change what it takes from the earlier ones. They become final in order, two
// at a time, since those two are in one lane.
DEV void add_earlier_changes(const Chunk& chunk, Square& changes) {
  UNROLL for (int s = 0; s < CHUNK; s += 2) {
    float known[4];
    UNROLL for (int i = 0; i < 4; i++) {
      known[i] = __shfl_sync(0xffffffffu, changes.half[s / 8][i], s / 2 % 4, 4);
      if (i % 2) known[i] = FMA(chunk.in_change[s + 1][s], known[i - 1], known[i]);
    }
    EACH_ELEMENT(half, i) {
      if (half < s / 8) continue;
      const Pair factors = *(const Pair*)&chunk.in_change[column_of(half, i)][s];
      float& change = changes.half[half][i];
      change = FMA(factors.v[1], known[i | 1], FMA(factors.v[0], known[i & 2], change));
    }
  }
}

DEV void add_answers(const Chunk& chunk, const Square& changes, Square& answers) {
  Square factors;
  EACH_ELEMENT(half, i) {
    answers.half[half][i] *= chunk.decay_from_start[column_of(half, i)];
    factors.half[half][i] = chunk.in_answer[row_of(i)][column_of(half, i)];
  }
  add_product(answers, split<kLeft>(changes), split<kRight>(factors));
}

DEV void advance(Square (&state)[SQUARES], const Chunk& chunk, Square changes) {
  EACH_ELEMENT(half, i) changes.half[half][i] *= chunk.decay[CHUNK - 1][column_of(half, i)];
  const Factor<kLeft> lasting = split<kLeft>(changes);
  const float decay = chunk.decay_from_start[CHUNK - 1];
  UNROLL for (int at = 0; at < SQUARES; at++) {
    Square added = {};  // apart, since matrix cores round toward zero
    add_product(added, lasting, chunk.keys.square<kRight, true>(at));
    EACH_ELEMENT(half, i) {
      state[at].half[half][i] = FMA(decay, state[at].half[half][i], added.half[half][i]);
    }
  }
}

// Returns the answers.
DEV Square apply(const Chunk& chunk, const Square& values, const Recalled& recalled,
                 Square (&state)[SQUARES]) {
  Square changes, answers = recalled.by_queries;
  EACH_ELEMENT(half, i) {
    const int t = column_of(half, i);
    const float unknown =
        FMA(-chunk.decay_from_start[t], recalled.by_keys.half[half][i], values.half[half][i]);
    changes.half[half][i] = chunk.strength[t] * unknown;
  }
  add_earlier_changes(chunk, changes);
  add_answers(chunk, changes, answers);
  advance(state, chunk, changes);
  return answers;
}

// In memory, a square's columns are rows, of which only `count` may exist. A lane's two rows of the
// square are neighbours there.
DEV Square load_square(const float* first, int pitch, int count) {
  Square square;
  UNROLL for (int at = 0; at < 4; at++) {
    const Pair pair = *(const Pair*)(first + least(column_of(at / 2, at), count - 1) * pitch);
    UNROLL for (int c = 0; c < 2; c++) square.half[at / 2][at % 2 + 2 * c] = pair.v[c];
  }
  return square;
}

DEV void store_square(float* first, int pitch, int count, const Square& square) {
  UNROLL for (int at = 0; at < 4; at++) {
    const Pair pair = {{square.half[at / 2][at % 2], square.half[at / 2][at % 2 + 2]}};
    if (column_of(at / 2, at) < count) *(Pair*)(first + column_of(at / 2, at) * pitch) = pair;
  }
}

KERNEL(delta_rule, RULE_THREADS, const float* queries, const float* keys, const float* values,
       const float* alpha, const float* beta, const int* positions, const int* sequences,
       const int* settled, const float* decay_rate, const float* decay_bias, const u64* states,
       int offset, int count, int key_heads, int heads, float* out) {
  __shared__ Chunk chunks[2];
  const Rows rows = {positions, sequences, settled, count};
  if (!begins_sequence(rows, 0)) return;
  const int end = end_of(rows, 0, false), kept = end_of(rows, 0, true);
  const int head = BID_X / (HEAD / COLUMNS);
  const bool prepares = TID < PREPARERS;
  const float rate = decay_rate[head], bias = decay_bias[head];
  const auto read = [&](int first) -> Given {
    const auto at = [&](int token) { return least(first + token, end - 1) * heads + head; };
    const int key_at = least(first + TID / TEAM, end - 1) * key_heads + head % key_heads;
    prefetch(values + (u64)at(TID / TEAM) * HEAD + BID_X * COLUMNS % HEAD +
             TID % TEAM * (COLUMNS / TEAM));
    return {load_share(queries + (u64)key_at * HEAD),
            load_share(keys + (u64)key_at * HEAD),
            beta[at(TID / TEAM)],
            {alpha[at(TID % TEAM * 2)], alpha[at(TID % TEAM * 2 + 1)]}};
  };
  Given given = read(0);

  const int pitch = heads * HEAD,
            column = BID_X * COLUMNS + TID % PREPARERS / WARP * 16 + LANE / 4 * 2;
  float* stored = (float*)(states[sequences[0]] + offset) + head * HEAD * HEAD + column % HEAD;
  Square state[SQUARES] = {};
  UNROLL for (int at = 0; at < SQUARES; at++) {
    if (!prepares && positions[0]) state[at] = load_square(stored + 16 * at * HEAD, HEAD, 16);
  }

  // The first turn has nothing to apply, and the last nothing to prepare.
  for (int first = 0, tokens = 0, turn = 0; first < end; turn ^= 1) {
    const int next = first + tokens, next_tokens = least(CHUNK, (next < kept ? kept : end) - next);
    const u64 start = (u64)first * pitch + column;
    Square own_values = {};
    Recalled recalled = {};
    if (prepares) {
      stage(given, next_tokens, rate, bias, chunks[turn ^ 1]);
      given = read(next + next_tokens);
    } else if (tokens) {
      own_values = load_square(values + start, pitch, tokens);
      recalled = recall(state, chunks[turn]);
    }
    SYNC();

    if (TID / WARP == 0) tabulate<false>(chunks[turn ^ 1]);
    if (TID / WARP == 1) tabulate<true>(chunks[turn ^ 1]);
    if (!prepares && tokens) {
      store_square(out + start, pitch, tokens, apply(chunks[turn], own_values, recalled, state));
      UNROLL for (int at = 0; at < SQUARES; at++) {
        if (next == kept) store_square(stored + 16 * at * HEAD, HEAD, 16, state[at]);
      }
    }
    SYNC();
    first = next;
    tokens = next_tokens;
  }
}
