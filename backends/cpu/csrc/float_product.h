// Float weights times activations. Here a lane is a column: with nothing to decode, transposing
// the weights would be most of the work.
#pragma once
#include "product.h"
#include "tile.h"

namespace esker {

template <class Type>
class FloatProduct {
 public:
  // Of up to a slab's worth of rows.
  template <class RowAt>
  FloatProduct(const esker_matrix& weights, int vectors, RowAt row_at)
      : columns_(weights.columns), vectors_(vectors) {
    for (int i = 0; i < vectors * kLanes; ++i)
      rows_[i] = weights.data + row_at(i) * columns_ * kSize;
  }

  // Lane i of out(input, vector) gets the product with that vector's row i.
  template <class OutAt>
  void multiply(const Input* inputs, int count, OutAt out) {
    for (int first = 0; first < count; first += kTileInputs) {
      int together = std::min(kTileInputs, count - first);
      find_terms(inputs + first, together);
      for (int i = 0; i < together; ++i)
        for (int v = 0; v < vectors_; ++v) store(out(first + i, v), lane_sums(terms_[i][v]));
    }
  }

 private:
  static constexpr int kSize = Type::kBytes / Type::kWeights, kLineWeights = kCacheLine / kSize;
  static constexpr int kLead = 512;
  static constexpr int kTileInputs = 6, kTileSums = kRegisters * 3 / 4;
  static constexpr int kStripColumns = 512;  // of a tile's inputs, which stay in L1

  template <int kInputs = kTileInputs>
  void find_terms(const Input* inputs, int count) {
    if constexpr (kInputs > 1)
      if (count < kInputs) return find_terms<kInputs - 1>(inputs, count);
    constexpr int kFitting = kTileSums / kInputs;
    constexpr int kRows = std::min(kLanes, kFitting >= 8 ? 8 : kFitting >= 4 ? 4 : 2);
    int64_t strip = kInputs == 1 ? columns_ : kStripColumns;
    for (int64_t start = 0; start < columns_; start += strip)
      for (int row = 0; row < vectors_ * kLanes; row += kRows)
        add<kInputs, kRows>(inputs, row, start, std::min(start + strip, columns_));
  }

  template <int kInputs, int kRows>
  ESKER_NOINLINE void add(const Input* inputs, size_t first, int64_t column, int64_t end) {
    auto term = [&](int i, int r) -> Floats& {
      return terms_[i][first / kLanes][first % kLanes + r];
    };
    Tile<Floats, kInputs, kRows> sums = {};
    if (column)
      for_tile<kInputs, kRows>([&](int i, int r)
                                   ESKER_INLINE_LAMBDA { sums.at[i][r] = term(i, r); });
    const float* x[kInputs];
    for (int i = 0; i < kInputs; ++i) x[i] = inputs[i].floats;

    auto step = [&](int64_t at, auto read_x, auto read_weights) ESKER_INLINE_LAMBDA {
      Floats weights[kRows];
      ESKER_UNROLL
      for (int r = 0; r < kRows; ++r) weights[r] = read_weights(rows_[first + r] + at * kSize);
      ESKER_UNROLL
      for (int i = 0; i < kInputs; ++i) {
        Floats values = read_x(x[i] + at);
        if (kInputs > 1) hold_in_register(values);
        ESKER_UNROLL
        for (int r = 0; r < kRows; ++r) sums.at[i][r] = fma(weights[r], values, sums.at[i][r]);
      }
    };
    auto whole_step = [&](int64_t at) ESKER_INLINE_LAMBDA {
      step(
          at, [](const float* x) { return load(x); },
          [](const uint8_t* weights) { return Type::load_row(weights); });
    };

    for (; column + kLineWeights <= end; column += kLineWeights) {
      ESKER_UNROLL
      for (int r = 0; r < kRows; ++r) __builtin_prefetch(rows_[first + r] + column * kSize + kLead);
      ESKER_UNROLL
      for (int i = 0; i < kLineWeights; i += kLanes) whole_step(column + i);
    }
    ESKER_LOOP
    for (; column + kLanes <= end; column += kLanes) whole_step(column);
    if constexpr (kLanes > Type::kWeights)
      if (column < end) step(column, last_inputs, last_weights);
    for_tile<kInputs, kRows>([&](int i, int r) ESKER_INLINE_LAMBDA { term(i, r) = sums.at[i][r]; });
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
  int vectors_;
  const uint8_t* rows_[kSlabRows];
  Floats terms_[kTileInputs][kSlabVectors][kLanes];
};

}  // namespace esker
