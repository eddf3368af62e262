// Float weights times a window's inputs. Here a lane is a column: with nothing to decode,
// transposing the weights would be most of the work.
#pragma once
#include "product.h"
#include "tile.h"

namespace esker {

template <class Type>
class FloatProduct {
 public:
  FloatProduct(const esker_matrix& weights, Slab slab, int vector) : columns_(weights.columns) {
    for (int lane = 0; lane < kLanes; ++lane) {
      int64_t row = std::min(slab.row(vector, lane), weights.rows - 1);
      rows_[lane] = weights.data + row * columns_ * kSize;
    }
  }

  // Lane i of out(input) gets the product with the vector's row i.
  template <class OutAt>
  void multiply(const Input* inputs, int count, OutAt out) {
    if (count == 1) {
      for (int first = 0; first < kLanes; first += kStreams) add<1, kStreams>(inputs, 0, first);
    } else {
      for (int first = 0; first < kLanes; first += kTileRows) add_all(inputs, 0, count, first);
    }
    for (int i = 0; i < count; ++i) store(out(i), lane_sums(terms_[i]));
  }

 private:
  static constexpr int kSize = Type::kBytes / Type::kWeights, kLineWeights = kCacheLine / kSize;
  static constexpr int kStreams = std::min(kLanes, 8), kLead = 512;
  static constexpr int kTileRows = kRegisters / 8, kTileInputs = 5;

  template <int kInputs = kTileInputs>
  void add_all(const Input* inputs, int input, int count, int first) {
    for (; input + kInputs <= count; input += kInputs)
      add<kInputs, kTileRows>(inputs, input, first);
    if constexpr (kInputs > 1) add_all<kInputs - 1>(inputs, input, count, first);
  }

  template <int kInputs, int kRows>
  ESKER_NOINLINE void add(const Input* inputs, int input, int first) {
    Tile<Floats, kInputs, kRows> sums = {};
    const float* x[kInputs];
    for (int i = 0; i < kInputs; ++i) x[i] = inputs[input + i].floats;
    auto step = [&](int64_t column, auto read_x, auto read_weights) ESKER_INLINE_LAMBDA {
      Floats weights[kRows];
      ESKER_UNROLL
      for (int r = 0; r < kRows; ++r) weights[r] = read_weights(rows_[first + r] + column * kSize);
      ESKER_UNROLL
      for (int i = 0; i < kInputs; ++i) {
        Floats values = read_x(x[i] + column);
        if (kInputs > 1) hold_in_register(values);
        ESKER_UNROLL
        for (int r = 0; r < kRows; ++r) sums.at[i][r] = fma(weights[r], values, sums.at[i][r]);
      }
    };
    auto whole_step = [&](int64_t column) ESKER_INLINE_LAMBDA {
      step(
          column, [](const float* x) { return load(x); },
          [](const uint8_t* weights) { return Type::load_row(weights); });
    };

    int64_t column = 0;
    for (; column + kLineWeights <= columns_; column += kLineWeights) {
      ESKER_UNROLL
      for (int r = 0; r < kRows; ++r) __builtin_prefetch(rows_[first + r] + column * kSize + kLead);
      ESKER_LOOP
      for (int i = 0; i < kLineWeights; i += kLanes) whole_step(column + i);
    }
    for (; column + kLanes <= columns_; column += kLanes) whole_step(column);
    if constexpr (kLanes > Type::kWeights)
      if (column < columns_) step(column, last_inputs, last_weights);
    for_tile<kInputs, kRows>(
        [&](int i, int r) ESKER_INLINE_LAMBDA { terms_[input + i][first + r] = sums.at[i][r]; });
  }

  // A row may end in a block that is shorter than a vector.
  static ESKER_INLINE Floats last_inputs(const float* x) {
    float padded[kLanes] = {};
    std::memcpy(padded, x, Type::kWeights * sizeof(float));
    return load(padded);
  }

  static ESKER_INLINE Floats last_weights(const uint8_t* weights) {
    uint8_t padded[kLanes * kSize] = {};
    std::memcpy(padded, weights, Type::kBytes);
    return Type::load_row(padded);
  }

  int64_t columns_;
  const uint8_t* rows_[kLanes];
  Floats terms_[kWindowRows][kLanes];
};

}  // namespace esker
