// Weights times activations on one thread: the kernel under MatMul, ExpertRows and Attention.
#pragma once
#include "activations.h"
#include "esker_cpu.h"

namespace esker {

// Work is handed out by slabs of weight rows and batches of inputs. A slab's results fill one
// Int8Block, and a batch stays in L2 while slabs pass over it.
constexpr int kSlabRows = Int8Block::kLength;
constexpr int kBatchInputs = 128;

// A row of activations: quantised weights read `blocks`, and the others `floats`.
struct Input {
  const float* floats;
  const Int8Block* blocks;
};

struct alignas(64) SlabSums {
  float rows[kSlabRows];
};

// sums[i].rows[r] = row (slab * kSlabRows + r) of the weights . inputs[i], and is undefined past
// their last row. An input's sums do not depend on the other inputs, to the last bit.
void multiply(const esker_matrix& weights, int slab, const Input* inputs, int count,
              SlabSums* sums);

}  // namespace esker
