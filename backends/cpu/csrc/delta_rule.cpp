// The gated delta rule. A state's value columns do not meet, so a strip of them stays in L1 while
// all of a sequence's rows pass over it.
#include <cmath>
#include <vector>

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

// What one row asks of one head, worked out once for all of its strips.
struct Step {
  const float *key, *query, *values;
  float* out;
  float key_norm, query_norm, decay, strength;
  bool is_first;
};

Step step_of(const esker_delta_rule& op, int64_t row, int head) {
  int size = op.head_size;
  int64_t gate = row * op.value_heads + head;
  int64_t key_at = (row * op.key_heads + head % op.key_heads) * size;
  const float *key = op.keys + key_at, *query = op.queries + key_at;
  return {key,
          query,
          op.values + gate * size,
          op.out + gate * size,
          inverse_length(key, size),
          inverse_length(query, size) / std::sqrt(float(size)),
          std::exp(op.decay_rate[head] * softplus(op.alpha[gate] + op.decay_bias[head])),
          1 / (1 + std::exp(-op.beta[gate])),
          op.positions[row] == 0};
}

StripRow recall(const StripRow* state, const float* key, int size) {
  StripRow recalled = {};
  for (int k = 0; k < size; ++k)
    for (int v = 0; v < kStripVectors; ++v)
      recalled.vectors[v] = fma(state[k].vectors[v], splat(key[k]), recalled.vectors[v]);
  return recalled;
}

// Takes what the state recalls of the step's key. Returns what it will recall of `next_key`, which
// saves the next step a pass over it.
template <bool kHasNext>
StripRow update(StripRow* state, int size, int column, const Step step, StripRow recalled,
                const float* next_key) {
  Floats change[kStripVectors], out[kStripVectors] = {};
  for (int v = 0; v < kStripVectors; ++v)
    change[v] = step.strength * step.key_norm *
                (load(step.values + column + v * kLanes) -
                 step.decay * step.key_norm * recalled.vectors[v]);
  StripRow next = {};
  for (int k = 0; k < size; ++k) {
    Floats key = splat(step.key[k]), query = splat(step.query[k]);
    Floats later_key = kHasNext ? splat(next_key[k]) : Floats{};
    for (int v = 0; v < kStripVectors; ++v) {
      Floats cell = fma(change[v], key, step.decay * state[k].vectors[v]);
      state[k].vectors[v] = cell;
      out[v] = fma(cell, query, out[v]);
      if (kHasNext) next.vectors[v] = fma(cell, later_key, next.vectors[v]);
    }
  }
  for (int v = 0; v < kStripVectors; ++v)
    store(step.out + column + v * kLanes, step.query_norm * out[v]);
  return next;
}

// The state is stored as it is after the first `settled` steps.
void run_strip(float* head_state, int size, int column, const std::vector<Step>& steps,
               size_t settled) {
  float* stored = head_state + column;
  StripRow state[ESKER_MAX_HEAD_SIZE];
  // Strips are read across the rows, so each fetches its share of the next head in order.
  const float* ahead = head_state + size * size + column * size;
  for (int k = 0; k < size; ++k) {
    for (int i = 0; i < kStripColumns; i += kCacheLine / sizeof(float))
      __builtin_prefetch(ahead + k * kStripColumns + i, 0, 2);
    state[k] = load<StripRow>(stored + k * size);
  }
  StripRow recalled = {};
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].is_first) std::fill_n(state, size, StripRow{});
    if (steps[i].is_first || i == 0) recalled = recall(state, steps[i].key, size);
    if (i + 1 < steps.size()) {
      __builtin_prefetch(steps[i + 1].values + column);
      __builtin_prefetch(steps[i + 1].values + column + kStripColumns - 1);
      recalled = update<true>(state, size, column, steps[i], recalled, steps[i + 1].key);
    } else {
      update<false>(state, size, column, steps[i], recalled, nullptr);
    }
    if (i + 1 == settled)
      for (int k = 0; k < size; ++k) store(stored + k * size, state[k]);
  }
}

void run_head(const esker_delta_rule& op, int rows, int sequence, int head) {
  std::vector<Step> steps;
  size_t settled = 0;
  for (int row = 0; row < rows; ++row) {
    if (op.positions[row] < 0 || op.sequences[row] != sequence) continue;
    steps.push_back(step_of(op, row, head));
    if (op.settled[row]) settled = steps.size();
  }
  int size = op.head_size;
  float* state = reinterpret_cast<float*>(op.states[sequence] + op.offset) + head * size * size;
  for (int column = 0; column < size; column += kStripColumns)
    run_strip(state, size, column, steps, settled);
}

}  // namespace

void run(const esker_delta_rule& op, const Launch& launch) {
  uint64_t present = 0;  // a bit for each sequence
  for (int row = 0; row < launch.rows; ++row)
    if (op.positions[row] >= 0) present |= uint64_t{1} << op.sequences[row];

  launch.pool.for_each(op.value_heads, [&](int head) {
    for (uint64_t left = present; left; left &= left - 1)
      run_head(op, launch.rows, __builtin_ctzll(left), head);
  });
}

}  // namespace esker
