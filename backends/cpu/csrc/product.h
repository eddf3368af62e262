// Weights times activations on one thread: the kernel under MatMul, ExpertRows and SelectBlocks.
//
// To the last bit, a product depends neither on how the matrix was cut nor on the other inputs.
#pragma once
#include "activations.h"
#include "esker_cpu.h"

namespace esker {

// Many inputs go in batches, which stay in L2 while slabs of weight rows pass over them. A slab's
// results fill one Int8Block.
constexpr int kSlabRows = Int8Block::kLength, kSlabVectors = kSlabRows / kLanes;
constexpr int kBatchInputs = 128;

// With no more inputs than this, memory sets the pace as much as arithmetic.
constexpr int kFewInputs = 4;

struct alignas(64) SlabSums {
  float rows[kSlabRows];
};

// sums[i] gets the products of inputs[i] with the rows from `first_row` on. The last of them may
// lie past the matrix.
void multiply_slab(const esker_matrix& weights, int first_row, const Input* inputs, int count,
                   SlabSums* sums);

// A matrix as one long stream of rows for each lane. One core reads that many streams about half
// as fast again as it reads one.
class Streams {
 public:
  // An odd number of rows apart, lanes seldom compete for the same sets of the cache.
  explicit Streams(int rows) : rows_(rows), length_((rows + kLanes - 1) / kLanes | 1) {}

  int length() const { return length_; }

  // The last lanes overlap, so as to end with the matrix.
  int start(int lane) const { return std::min(lane * length_, rows_ - length_); }
  int repeated(int lane) const { return lane * length_ - start(lane); }

 private:
  int rows_, length_;
};

int64_t row_bytes_of(const esker_matrix& weights);

// The most inputs that `multiply_streams` takes with weights of this type.
int most_streamed_inputs(int type);

// sums[step * count + i] gets the products of inputs[i] with each stream's row `first + step`.
void multiply_streams(const esker_matrix& weights, int first, int steps, const Input* inputs,
                      int count, Floats* sums);

// out = scale * weights[row].
void decode_row(const esker_matrix& weights, int64_t row, float scale, float* out);

}  // namespace esker
