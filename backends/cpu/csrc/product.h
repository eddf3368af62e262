// Weights times activations on one thread: the kernel under MatMul, ExpertRows and Attention.
#pragma once
#include "activations.h"
#include "esker_cpu.h"

namespace esker {

// Work is handed out by slabs of weight rows and batches of inputs. A slab's results fill one
// Int8Block, and a batch stays in L2 while slabs pass over it.
constexpr int kSlabRows = Int8Block::kLength, kSlabVectors = kSlabRows / kLanes;
constexpr int kBatchInputs = 128;

// With no more inputs than this, memory sets the pace rather than arithmetic.
constexpr int kFewInputs = 4;

struct alignas(64) SlabSums {
  float rows[kSlabRows];
};

// The weight rows in each lane of a few vectors. The last of them may lie past the matrix.
struct Slab {
  int first, vectors, vector_step, lane_step;

  int row(int vector, int lane = 0) const {
    return first + vector * vector_step + lane * lane_step;
  }
};

// A matrix cut into slabs, either of consecutive rows or `spread`: then each lane has its own part
// of the matrix, and goes on through it from slab to slab. One core reads that many long streams
// about half as fast again as it reads one.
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

  // out(i)[row] = scale * the sum for that row and input, for each row of the slab.
  template <class Out>
  void scatter(Slab slab, const SlabSums* sums, int count, float scale, Out out) const {
    if (spread_ || slab.first + kSlabRows > rows_) {
      for (int i = 0; i < count; ++i) scatter_lanes(slab, sums[i], scale, out(i));
      return;
    }
    // Results land far apart, and a store that misses the cache holds up the next.
    constexpr int kAhead = 6;
    for (int i = -kAhead; i < count; ++i) {
      for (int j = 0; j < kSlabRows && i + kAhead < count; j += kCacheLine / sizeof(float))
        __builtin_prefetch(out(i + kAhead) + slab.first + j, 1);
      for (int j = 0; j < kSlabRows && i >= 0; j += kLanes)
        store(out(i) + slab.first + j, scale * load(sums[i].rows + j));
    }
  }

 private:
  void scatter_lanes(Slab slab, const SlabSums& sums, float scale, float* out) const {
    for (int v = 0; v < slab.vectors; ++v)
      for (int lane = 0; lane < kLanes && slab.row(v, lane) < rows_; ++lane)
        out[slab.row(v, lane)] = scale * sums.rows[v * kLanes + lane];
  }

  int rows_, vectors_;
  bool spread_;
};

// sums[i] gets the products of the slab's rows with inputs[i]. To the last bit, a product depends
// neither on the other inputs nor on how the matrix was cut.
void multiply(const esker_matrix& weights, Slab slab, const Input* inputs, int count,
              SlabSums* sums);

}  // namespace esker
