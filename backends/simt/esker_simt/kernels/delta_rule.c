// The gated delta rule. BID_X is a value head, and each thread keeps one column of its state.
// The block of a sequence's first live row, BID_Y, runs all of that sequence's rows.
#include "common.h"

DEV float softplus(float x) { return x > 20.0f ? x : LOG1P(EXP(x)); }

KERNEL(delta_rule, HEAD, GLOBAL const float* queries, GLOBAL const float* keys,
       GLOBAL const float* values, GLOBAL const float* alpha, GLOBAL const float* beta,
       GLOBAL const int* positions, GLOBAL const int* sequences, GLOBAL const int* settled,
       GLOBAL const float* decay_rate, GLOBAL const float* decay_bias, GLOBAL const u64* states,
       int offset, int rows, int key_heads, int heads, GLOBAL float* out) {
  SHARED(float, query, HEAD);
  SHARED(float, key, HEAD);
  const int head = BID_X, sequence = sequences[BID_Y];
  int first = -1, last_settled = -1;
  for (int row = rows - 1; row >= 0; row--) {
    if (positions[row] < 0 || sequences[row] != sequence) continue;
    first = row;
    if (last_settled < 0 && settled[row]) last_settled = row;
  }
  if (first != BID_Y) return;

  GLOBAL float* stored = (GLOBAL float*)(states[sequence] + offset) + head * HEAD * HEAD + TID;
  float state[HEAD];
  UNROLL for (int i = 0; i < HEAD; i++) state[i] = positions[first] ? stored[i * HEAD] : 0.0f;

  for (int row = first; row < rows; row++) {
    if (positions[row] < 0 || sequences[row] != sequence) continue;
    const u64 at = (u64)row * heads + head, key_at = (u64)row * key_heads + head % key_heads;
    SYNC();
    query[TID] = queries[key_at * HEAD + TID];
    key[TID] = keys[key_at * HEAD + TID];
    SYNC();

    const float decay = EXP(decay_rate[head] * softplus(alpha[at] + decay_bias[head]));
    float key_squares = 1e-6f, query_squares = 1e-6f, recalled = 0.0f, result = 0.0f;
    UNROLL for (int i = 0; i < HEAD; i++) {
      key_squares = FMA(key[i], key[i], key_squares);
      query_squares = FMA(query[i], query[i], query_squares);
      state[i] *= decay;
      recalled = FMA(state[i], key[i], recalled);
    }
    SYNC();  // or the compiler keeps the whole key in registers, and spills the state
    const float key_scale = 1.0f / SQRT(key_squares);
    const float change = (values[at * HEAD + TID] - recalled * key_scale) / (1.0f + EXP(-beta[at]));
    UNROLL for (int i = 0; i < HEAD; i++) {
      state[i] = FMA(key[i], key_scale * change, state[i]);
      result = FMA(state[i], query[i], result);
    }
    out[at * HEAD + TID] = result / SQRT(query_squares * HEAD);
    if (row == last_settled) {
      UNROLL for (int i = 0; i < HEAD; i++) stored[i * HEAD] = state[i];
    }
  }
}
