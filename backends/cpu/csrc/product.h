// Weights times activations on one thread: the kernel under MatMul, ExpertRows and Attention.
#pragma once
#include "activations.h"
#include "esker_cpu.h"

namespace esker {

// Work is handed out by slabs of weight rows and batches of inputs. A slab's results fill one
// Int8Block, and a batch stays in L2 while slabs pass over it.
constexpr int kSlabRows = Int8Block::kLength, kSlabVectors = kSlabRows / kLanes;
constexpr int kBatchInputs = 128, kWindowRows = 32;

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

// sums[i] gets the products of the slab's rows with inputs[i]. To the last bit, a product depends
// neither on how the matrix was cut nor, up to kWindowRows of them, on the other inputs.
void multiply(const esker_matrix& weights, Slab slab, const Input* inputs, int count,
              SlabSums* sums);

// out = scale * weights[row].
void decode_row(const esker_matrix& weights, int64_t row, float scale, float* out);

}  // namespace esker
