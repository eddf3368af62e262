// The gated delta rule. A state's value columns do not meet, so a strip of them stays in L1 while
// all of a sequence's rows pass over it.
#include <cmath>

#include "kernels.h"
#include "vector_math.h"

namespace esker {
namespace {

constexpr int kStripColumns = 32, kStripVectors = kStripColumns / kLanes;

struct StripRow {
  Floats vectors[kStripVectors];
};

float inverse_length(const float* x, int size) {
  Floats squares = {};
  for (int i = 0; i < size; i += kLanes) squares = fma(load(x + i), load(x + i), squares);
  return 1 / std::sqrt(lane_sum(squares) + 1e-6f);
}

float softplus(float x) { return std::max(x, 0.0f) + std::log1p(std::exp(-std::abs(x))); }

void step(const esker_delta_rule& op, int64_t row, int head, int column, StripRow* state) {
  int size = op.head_size;
  int64_t gate = row * op.value_heads + head, at = gate * size + column;
  int64_t key_at = (row * op.key_heads + head % op.key_heads) * size;
  const float *key = op.keys + key_at, *query = op.queries + key_at;
  float key_norm = inverse_length(key, size);
  float query_norm = inverse_length(query, size) / std::sqrt(float(size));
  float decay = std::exp(op.decay_rate[head] * softplus(op.alpha[gate] + op.decay_bias[head]));
  float strength = 1 / (1 + std::exp(-op.beta[gate]));

  Floats recalled[kStripVectors] = {}, change[kStripVectors], out[kStripVectors] = {};
  for (int k = 0; k < size; ++k)
    for (int v = 0; v < kStripVectors; ++v)
      recalled[v] = fma(state[k].vectors[v], splat(key[k]), recalled[v]);
  for (int v = 0; v < kStripVectors; ++v)
    change[v] =
        strength * key_norm * (load(op.values + at + v * kLanes) - decay * key_norm * recalled[v]);
  for (int k = 0; k < size; ++k) {
    Floats key_part = splat(key[k]), query_part = splat(query[k]);
    for (int v = 0; v < kStripVectors; ++v) {
      Floats& cell = state[k].vectors[v];
      cell = fma(change[v], key_part, decay * cell);
      out[v] = fma(cell, query_part, out[v]);
    }
  }
  for (int v = 0; v < kStripVectors; ++v) store(op.out + at + v * kLanes, query_norm * out[v]);
}

void run_strip(const esker_delta_rule& op, int rows, int sequence, int head, int column) {
  auto belongs = [&](int row) { return op.positions[row] >= 0 && op.sequences[row] == sequence; };
  int size = op.head_size, last_settled = rows - 1;
  while (last_settled >= 0 && !(belongs(last_settled) && op.settled[last_settled])) --last_settled;

  float* stored =
      reinterpret_cast<float*>(op.states[sequence] + op.offset) + head * size * size + column;
  StripRow state[ESKER_MAX_HEAD_SIZE];
  // Strips are read across the rows, so each fetches its share of the next head in order.
  const float* ahead = stored - column + size * size + column * size;
  for (int k = 0; k < size; ++k) {
    for (int i = 0; i < kStripColumns; i += kCacheLine / sizeof(float))
      __builtin_prefetch(ahead + k * kStripColumns + i, 0, 2);
    state[k] = load<StripRow>(stored + k * size);
  }
  for (int row = 0; row < rows; ++row) {
    if (!belongs(row)) continue;
    if (op.positions[row] == 0) std::fill_n(state, size, StripRow{});
    step(op, row, head, column, state);
    if (row == last_settled)
      for (int k = 0; k < size; ++k) store(stored + k * size, state[k]);
  }
}

}  // namespace

void run(const esker_delta_rule& op, const Launch& launch) {
  uint64_t present = 0;  // a bit for each sequence
  for (int row = 0; row < launch.rows; ++row)
    if (op.positions[row] >= 0) present |= uint64_t{1} << op.sequences[row];

  launch.pool.for_each(op.value_heads, [&](int head) {
    for (uint64_t left = present; left; left &= left - 1)
      for (int column = 0; column < op.head_size; column += kStripColumns)
        run_strip(op, launch.rows, __builtin_ctzll(left), head, column);
  });
}

}  // namespace esker
