// Functions of vectors, written once for every instruction set.
#pragma once
#include <initializer_list>
#include <limits>

#include "simd.h"

namespace esker {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

// Adding this rounds a small float to an integer, ties to even, and leaves it in the low bits.
constexpr float kRounder = 0x1.8p23f;

ESKER_INLINE Ints lane_numbers() {
  Ints numbers = {};
  for (int i = 0; i < kLanes; ++i) numbers[i] = i;
  return numbers;
}

// Keeps `b` where `a` is NaN.
ESKER_INLINE Floats larger(Floats a, Floats b) { return a > b ? a : b; }

using Quad = float __attribute__((vector_size(16)));

// Combines the lanes that are four apart.
template <class Join>
ESKER_INLINE Quad fold_quads(Floats values, Join join) {
  Quad quads[kLanes / 4];
  store(quads, values);
  Quad quad = quads[0];
  for (int i = 1; i < kLanes / 4; ++i) quad = join(quad, quads[i]);
  return quad;
}

template <class Join>
ESKER_INLINE float fold_lanes(Floats values, Join join) {
  Quad quad = fold_quads(values, join);
  quad = join(quad, Quad{quad[2], quad[3], quad[2], quad[3]});
  return join(quad[0], quad[1]);
}

ESKER_INLINE float lane_sum(Floats values) {
  return fold_lanes(values, [](auto a, auto b) { return a + b; });
}

// Lane i is the lane_sum of vectors[i].
ESKER_INLINE Floats lane_sums(const Floats (&vectors)[kLanes]) {
  Floats sums = {};
  for (int offset = 0; offset < 4 * kLanes; offset += 16) {
    Words terms[4];
    load_transposed(
        [&](int lane) { return reinterpret_cast<const char*>(vectors + lane) + offset; }, terms);
    sums += (Floats(terms[0]) + Floats(terms[1])) + (Floats(terms[2]) + Floats(terms[3]));
  }
  return sums;
}

ESKER_INLINE float lane_max(Floats values) {
  return fold_lanes(values, [](auto a, auto b) { return a > b ? a : b; });
}

// Within 3e-7 of the true value. Zero below -87, e^88 above 88, and NaN for NaN.
ESKER_INLINE Floats exp(Floats x) {
  constexpr float kLog2E = 1.44269504f, kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
  Floats bounded = x > 88.0f ? splat(88.0f) : x;
  Floats rounded = fma(bounded, splat(kLog2E), splat(kRounder));
  Floats power = rounded - kRounder;
  Floats rest = fma(power, splat(-kLn2Low), fma(power, splat(-kLn2High), bounded));
  Floats series = splat(1.0f / 720);
  ESKER_UNROLL
  for (float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f})
    series = fma(series, rest, splat(term));
  return x < -87.0f ? Floats{} : series * Floats((Words(rounded) + 127) << 23);
}

ESKER_INLINE Floats sigmoid(Floats x) { return 1 / (1 + exp(-x)); }

// In double, where products of floats are exact and no finite value overflows.
inline double exact_dot(const float* a, const float* b, int length) {
  constexpr int kChains = 16;
  double chains[kChains] = {}, sum = 0;
  int i = 0;
  for (; i + kChains <= length; i += kChains)
    for (int j = 0; j < kChains; ++j) chains[j] += double(a[i + j]) * b[i + j];
  for (; i < length; ++i) sum += double(a[i]) * b[i];
  for (double chain : chains) sum += chain;
  return sum;
}

// Up to a vector's worth of a row's columns.
struct Columns {
  int first, count;

  ESKER_INLINE Floats load(const float* row) const {
    Floats values = {};
    std::memcpy(&values, row + first, count * sizeof(float));
    return values;
  }

  ESKER_INLINE void store(float* row, Floats values) const {
    std::memcpy(row + first, &values, count * sizeof(float));
  }
};

// Calls use(Columns) along a row of any width.
template <class Use>
ESKER_INLINE void for_vectors(int width, Use use) {
  int first = 0;
  for (; first + kLanes <= width; first += kLanes) use(Columns{first, kLanes});
  if (first < width) use(Columns{first, width - first});
}

}  // namespace esker
