// The gated delta rule. The columns of a head's state never meet, so a block takes COLUMNS of them,
// and a team of lanes two. The block of a sequence's first row, BID_Y, runs all of its rows.
#include "sequence_rows.h"

#define RULE_THREADS 128
#define TEAM 8
#define TEAMS (RULE_THREADS / TEAM)  // also the rows that are staged at once
#define COLUMNS (2 * TEAMS)
#define OWN_QUADS (HEAD / 4 / TEAM)

typedef struct ALIGNED(8) {
  float v[2];
} Pair;

typedef struct ALIGNED(16) {
  Floats query[HEAD / 4], key[HEAD / 4];
  Pair values[TEAMS];
  float decay, strength;
} Token;

// Lane l of a team has the quads l, l + TEAM, ... of each of its two columns.
typedef struct {
  Floats column[2][OWN_QUADS];
} State;

DEV float softplus(float x) { return x > 20.0f ? x : LOG1P(EXP(x)); }

// A team scales the vector to this length.
DEV void stage_vector(GLOBAL const float* vector, float length, LOCAL Floats* staged) {
  Floats own[OWN_QUADS];
  float squares = 0.0f;
  UNROLL for (int q = 0; q < OWN_QUADS; q++) {
    own[q] = load4(vector + 4 * (q * TEAM + TID % TEAM));
    squares = dot4(own[q], own[q], squares);
  }
  const float factor = length / SQRT(lane_sum(squares, TEAM) + 1e-6f);
  UNROLL for (int q = 0; q < OWN_QUADS; q++) staged[q * TEAM + TID % TEAM] = scaled(factor, own[q]);
}

DEV Pair advance(State* state, LOCAL const Token* token) {
  const Pair values = token->values[TID / TEAM];
  Pair result;
  UNROLL for (int c = 0; c < 2; c++) {
    float recalled = 0.0f, answer = 0.0f;
    UNROLL for (int q = 0; q < OWN_QUADS; q++) {
      recalled += dot4(state->column[c][q], token->key[q * TEAM + TID % TEAM], 0.0f);
    }
    const float change =
        token->strength * FMA(-token->decay, lane_sum(recalled, TEAM), values.v[c]);
    UNROLL for (int q = 0; q < OWN_QUADS; q++) {
      const Floats kept = scaled(token->decay, state->column[c][q]);
      state->column[c][q] = add_scaled(kept, change, token->key[q * TEAM + TID % TEAM]);
      answer = dot4(state->column[c][q], token->query[q * TEAM + TID % TEAM], answer);
    }
    result.v[c] = lane_sum(answer, TEAM);
  }
  return result;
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

  GLOBAL float* matrix = (GLOBAL float*)(states[sequences[BID_Y]] + offset) + head * HEAD * HEAD;
  GLOBAL Pair* stored = (GLOBAL Pair*)(matrix + 4 * (TID % TEAM) * HEAD + column);
  State state;
  UNROLL for (int i = 0; i < 4 * OWN_QUADS; i++) {
    const Pair pair = stored[pair_of(i)];
    UNROLL for (int c = 0; c < 2; c++) {
      state.column[c][i / 4].v[i % 4] = positions[BID_Y] ? pair.v[c] : 0.0f;
    }
  }

  for (int first = BID_Y; first < end; first += TEAMS) {
    const int row = least(first + TID / TEAM, end - 1);
    const u64 at = (u64)row * heads + head, key_at = (u64)row * key_heads + head % key_heads;
    LOCAL Token* own = tokens + TID / TEAM;
    const Floats four = load4(values + at * HEAD + first_column + 4 * (TID % TEAM));
    const float step = alpha[at] + decay_bias[head], strength = beta[at];
    SYNC();
    stage_vector(queries + key_at * HEAD, 1.0f / SQRT((float)HEAD), own->query);
    stage_vector(keys + key_at * HEAD, 1.0f, own->key);
    UNROLL for (int i = 0; i < 4; i++) own->values[2 * (TID % TEAM) + i / 2].v[i % 2] = four.v[i];
    if (TID % TEAM == 0) {
      own->decay = EXP(decay_rate[head] * softplus(step));
      own->strength = sigmoid(strength);
    }
    SYNC();

    for (int t = 0; t < least(TEAMS, end - first); t++) {
      const Pair result = advance(&state, tokens + t);
      GLOBAL float* target = out + ((u64)(first + t) * heads + head) * HEAD + column;
      if (TID % TEAM == 0) *(GLOBAL Pair*)target = result;
      if (first + t != kept - 1) continue;
      UNROLL for (int i = 0; i < 4 * OWN_QUADS; i++) {
        const Pair pair = {{state.column[0][i / 4].v[i % 4], state.column[1][i / 4].v[i % 4]}};
        stored[pair_of(i)] = pair;
      }
    }
  }
}
