// How a matrix is cut into slabs, and how their results get back to its rows.
#pragma once
#include "product.h"

namespace esker {

// With no more inputs than this, memory sets the pace rather than arithmetic.
constexpr int kFewInputs = 4;

// Slabs are either consecutive rows or `spread`: then each lane has its own part of the matrix, and
// goes on through it from slab to slab. One core reads that many long streams about half as fast
// again as it reads one.
class Slabs {
 public:
  Slabs(int rows, bool spread)
      : rows_(rows),
        // An odd number of rows apart, lanes seldom compete for the same sets of the cache.
        vectors_((rows + kLanes - 1) / kLanes | spread),
        spread_(spread) {}

  int count() const { return (vectors_ + kSlabVectors - 1) / kSlabVectors; }

  Slab operator[](int index) const {
    int first = index * kSlabVectors, vectors = std::min(kSlabVectors, vectors_ - first);
    return spread_ ? Slab{first, vectors, 1, vectors_} : Slab{first * kLanes, vectors, kLanes, 1};
  }

  // out(i)[row] = scale * weights[row] . input(i), for i below `count` and the rows of one slab.
  template <class InputAt, class OutAt>
  void multiply_into(const esker_matrix& weights, int index, int count, InputAt input, float scale,
                     OutAt out) const {
    Slab slab = (*this)[index];
    Input inputs[kBatchInputs];
    SlabSums sums[kBatchInputs];
    for (int i = 0; i < count; ++i) {
      inputs[i] = input(i);
      for (int lane = 0; lane < kLanes && spread_; ++lane)
        __builtin_prefetch(out(i) + std::min(slab.row(0, lane), rows_), 1);
    }
    multiply(weights, slab, inputs, count, sums);

    if (spread_ || slab.first + kSlabRows > rows_) {
      for (int i = 0; i < count; ++i) store_by_lane(slab, sums[i], scale, out(i));
    } else {
      store_whole(sums, count, scale, [&](int i) { return out(i) + slab.first; });
    }
  }

 private:
  void store_by_lane(Slab slab, const SlabSums& sums, float scale, float* out) const {
    for (int v = 0; v < slab.vectors; ++v)
      for (int lane = 0, row = slab.row(v); lane < kLanes && row < rows_;
           ++lane, row += slab.lane_step)
        out[row] = scale * sums.rows[v * kLanes + lane];
  }

  // Results land far apart, and a store that misses the cache holds up the next.
  template <class OutAt>
  static void store_whole(const SlabSums* sums, int count, float scale, OutAt out) {
    constexpr int kAhead = 6;
    for (int i = -kAhead; i < count; ++i) {
      for (int j = 0; j < kSlabRows && i + kAhead < count; j += kCacheLine / sizeof(float))
        __builtin_prefetch(out(i + kAhead) + j, 1);
      for (int j = 0; j < kSlabRows && i >= 0; j += kLanes)
        store(out(i) + j, scale * load(sums[i].rows + j));
    }
  }

  int rows_, vectors_;
  bool spread_;
};

}  // namespace esker
