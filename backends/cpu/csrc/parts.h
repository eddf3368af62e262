// How a product is cut into parts for threads, and how their results get back to its rows.
#pragma once
#include "pool.h"
#include "terms.h"

namespace esker {

// A part is about a vector's worth of a matrix's rows.
inline int parts_of(int rows) { return Streams(rows).length(); }

// How many parts are worth the cost of taking them from the pool.
inline int least_parts(int columns, int inputs) {
  constexpr int kLeastWeights = 192 * 1024;
  return inputs > kFewInputs ? kSlabVectors : kLeastWeights / (kLanes * columns) + 1;
}

// Calls use(index, first, end) with the share that each of `count` matrices has of the parts from
// `first` to `end`, where their parts are numbered on from one to the next.
template <class PartsOf, class Use>
void for_shares(int first, int end, PartsOf parts_of, Use use) {
  for (int index = 0; end > 0; ++index) {
    int parts = parts_of(index);
    if (first < parts) use(index, std::max(first, 0), std::min(end, parts));
    first -= parts;
    end -= parts;
  }
}

// Calls use(first row) for each slab that begins in these parts.
template <class Use>
void for_slabs(int rows, int first, int end, Use use) {
  int slab = (first + kSlabVectors - 1) / kSlabVectors;
  for (int row = slab * kSlabRows; row < std::min(end * kLanes, rows); row += kSlabRows) use(row);
}

// outs[i][row] = scale * weights[row] . inputs[i]
struct Product {
  esker_matrix weights;
  float scale;
  int count;
  Input inputs[kBatchInputs];
  float* outs[kBatchInputs];

  template <class InputAt, class OutAt>
  Product(const esker_matrix& weights, float scale, int count, InputAt input, OutAt out)
      : weights(weights), scale(scale), count(count) {
    for (int i = 0; i < count; ++i) inputs[i] = input(i), outs[i] = out(i);
  }

  void compute_parts(int first, int end) const {
    if (!is_streamed())
      return for_slabs(weights.rows, first, end, [&](int row) { compute_slab(row); });
    for (; first < end; first += kMostSteps)
      compute_steps(first, std::min(end - first, kMostSteps));
  }

  // Meanwhile it fetches the start of the parts from `first` on.
  void await_inputs(int first, const std::atomic<int>& pending) const {
    if (pending == 0) return;
    const int ahead = is_streamed() ? kMostBytesAhead : 0;
    const Streams streams(weights.rows);
    const int64_t row_bytes = row_bytes_of(weights);
    for (int at = 0; at < ahead && pending != 0; at += kCacheLine)
      for (int lane = 0; lane < kLanes; ++lane)
        __builtin_prefetch(weights.data + (streams.start(lane) + first) * row_bytes + at, 0, 2);
    await_zero(pending);
  }

 private:
  static constexpr int kMostBytesAhead = 4096;  // of each stream

  bool is_streamed() const { return count <= most_streamed_whole(weights); }

  void compute_steps(int first, int steps) const {
    Floats sums[kMostSteps * kFewInputs];
    streams_of_terms(weights, first, steps, inputs, count, sums);
    Streams streams(weights.rows);
    for (int i = 0; i < count; ++i) {
      for (int step = 0; step < steps; ++step) sums[step * count + i] *= scale;
      for (int lane = 0; lane < kLanes; ++lane) {
        float* out = outs[i] + streams.start(lane) + first;
        ESKER_LOOP
        for (int step = std::max(streams.repeated(lane) - first, 0); step < steps; ++step)
          out[step] = sums[step * count + i][lane];
      }
    }
  }

  void compute_slab(int row) const {
    SlabSums sums[kBatchInputs];
    slab_of_terms(weights, row, inputs, count, sums);
    if (row + kSlabRows <= weights.rows) return store_whole(sums, row);
    for (int i = 0; i < count; ++i)
      for (int j = row; j < weights.rows; ++j) outs[i][j] = scale * sums[i].rows[j - row];
  }

  // Results land far apart, and a store that misses the cache holds up the next.
  void store_whole(const SlabSums* sums, int row) const {
    constexpr int kAhead = 6;
    for (int i = -kAhead; i < count; ++i) {
      for (int j = 0; j < kSlabRows && i + kAhead < count; j += kCacheLine / sizeof(float))
        __builtin_prefetch(outs[i + kAhead] + row + j, 1);
      for (int j = 0; j < kSlabRows && i >= 0; j += kLanes)
        store(outs[i] + row + j, scale * load(sums[i].rows + j));
    }
  }
};

}  // namespace esker
