// The gated delta rule. The columns of a head's state never meet, so a block takes COLUMNS of them,
// and a team of lanes two. The block of a sequence's first row, BID_Y, runs all of its rows.
#if WARP == 16  // Arc needs its larger register file
#define BLOCKS_AT_ONCE 1
#endif
#include "delta_inputs.h"
#include "sequence_rows.h"

#define RULE_THREADS 128
#define TEAMS (RULE_THREADS / TEAM)  // also the rows that are staged at once
#define COLUMNS (2 * TEAMS)

typedef struct ALIGNED(16) {
  Floats query[HEAD / 4], key[HEAD / 4];
  Pair values[TEAMS], answers[TEAM][TEAMS + 2];  // the spare pairs put each lane on other banks
  float decay, strength;
} Token;

DEV void stage_vector(Share own, float length, LOCAL Floats* staged) {
  const float factor = length / SQRT(squared_length(own));
  UNROLL for (int q = 0; q < OWN_QUADS; q++) {
    staged[q * TEAM + TID % TEAM] = scaled(factor, own.quad[q]);
  }
}

// Returns the thread's share of the answers. The next token need not wait for their sum.
DEV Pair advance(Share state[2], LOCAL const Token* token) {
  const Pair values = token->values[TID / TEAM];
  Pair recalled = {{0.0f, 0.0f}}, answers = {{0.0f, 0.0f}};
  UNROLL for (int i = 0; i < 2 * OWN_QUADS; i++) {
    recalled.v[i % 2] +=
        dot4(state[i % 2].quad[i / 2], token->key[i / 2 * TEAM + TID % TEAM], 0.0f);
  }
  UNROLL for (int step = TEAM / 2; step > 0; step /= 2) {
    UNROLL for (int c = 0; c < 2; c++) recalled.v[c] += SHUFFLE_XOR(recalled.v[c], step);
  }
  UNROLL for (int i = 0; i < 2 * OWN_QUADS; i++) {
    const int c = i % 2, q = i / 2, at = q * TEAM + TID % TEAM;
    const float change = token->strength * FMA(-token->decay, recalled.v[c], values.v[c]);
    state[c].quad[q] = add_scaled(scaled(token->decay, state[c].quad[q]), change, token->key[at]);
    answers.v[c] = dot4(state[c].quad[q], token->query[at], answers.v[c]);
  }
  return answers;
}

// The pair of this thread's two columns for its first key.
DEV GLOBAL Pair* first_pair(u64 state, int head, int column) {
  return (GLOBAL Pair*)((GLOBAL float*)state + (head * HEAD + 4 * (TID % TEAM)) * HEAD + column);
}

// Where the pair of this thread's i-th key lies, from that of its first.
DEV int pair_of(int i) { return (i / 4 * 4 * TEAM + i % 4) * (HEAD / 2); }

KERNEL(delta_rule, RULE_THREADS, GLOBAL const float* queries, GLOBAL const float* keys,
       GLOBAL const float* values, GLOBAL const float* alpha, GLOBAL const float* beta,
       GLOBAL const int* positions, GLOBAL const int* sequences, GLOBAL const int* settled,
       GLOBAL const float* decay_rate, GLOBAL const float* decay_bias, GLOBAL const u64* states,
       int offset, int count, int key_heads, int heads, GLOBAL float* out) {
  SHARED(Token, tokens, TEAMS);
  const Rows rows = {positions, sequences, settled, count};
  if (!begins_sequence(rows, BID_Y)) return;
  const int end = end_of(rows, BID_Y, false), kept = end_of(rows, BID_Y, true);
  const int head = BID_X / (HEAD / COLUMNS), first_column = BID_X % (HEAD / COLUMNS) * COLUMNS;
  const int column = first_column + 2 * (TID / TEAM);

  GLOBAL Pair* stored = first_pair(states[sequences[BID_Y]] + offset, head, column);
  Share state[2];  // of its two columns
  UNROLL for (int i = 0; i < 4 * OWN_QUADS; i++) {
    Pair pair = {{0.0f, 0.0f}};
    if (positions[BID_Y]) pair = stored[pair_of(i)];
    UNROLL for (int c = 0; c < 2; c++) state[c].quad[i / 4].v[i % 4] = pair.v[c];
  }

  for (int first = BID_Y; first < end; first += TEAMS) {
    const int row = least(first + TID / TEAM, end - 1);
    const u64 at = (u64)row * heads + head, key_at = (u64)row * key_heads + head % key_heads;
    const u64 own_quad = at * HEAD + first_column + 4 * (TID % TEAM);
    LOCAL Token* own = tokens + TID / TEAM;
    const Share query = load_share(queries + key_at * HEAD), key = load_share(keys + key_at * HEAD);
    const Floats four = load4(values + own_quad);
    const float step = alpha[at] + decay_bias[head], rate = decay_rate[head], strength = beta[at];
    stage_vector(query, 1.0f / SQRT((float)HEAD), own->query);
    stage_vector(key, 1.0f, own->key);
    UNROLL for (int i = 0; i < 4; i++) own->values[2 * (TID % TEAM) + i / 2].v[i % 2] = four.v[i];
    if (TID % TEAM == 0) {
      own->decay = decay_of(rate, step);
      own->strength = sigmoid(strength);
    }
    SYNC();

    for (int t = 0; t < least(TEAMS, end - first); t++) {
      tokens[t].answers[TID % TEAM][TID / TEAM] = advance(state, tokens + t);
      if (first + t != kept - 1) continue;
      // Found again, or Arc keeps the address of every pair in registers.
      if (WARP == 16) stored = first_pair(states[sequences[BID_Y]] + offset, head, column);
      UNROLL for (int i = 0; i < 4 * OWN_QUADS; i++) {
        const Pair pair = {{state[0].quad[i / 4].v[i % 4], state[1].quad[i / 4].v[i % 4]}};
        stored[pair_of(i)] = pair;
      }
    }
    SYNC();

    Floats sum = splat(0.0f);
    UNROLL for (int lane = 0; lane < TEAM; lane++) {
      sum = add_scaled(sum, 1.0f, ((LOCAL const Floats*)own->answers[lane])[TID % TEAM]);
    }
    if (first + TID / TEAM < end) store4(out + own_quad, sum);
  }
}
