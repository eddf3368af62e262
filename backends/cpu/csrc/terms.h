// The products of product.h, summed over the int8 terms of each input: one, or two if it is wide.
#pragma once
#include "product.h"
#include "weight_types.h"

namespace esker {

inline bool has_two_terms(const esker_matrix& weights) {
  return weights.wide && form_of(weights.type) != Form::kFloats;
}

inline Input second_term(const Input& input, const esker_matrix& weights) {
  return input.after<Int8Block::kLength>(weights.columns / Int8Block::kLength);
}

inline void slab_of_terms(const esker_matrix& weights, int first_row, const Input* inputs,
                          int count, SlabSums* sums) {
  if (!has_two_terms(weights)) return multiply_slab(weights, first_row, inputs, count, sums);
  for (int first = 0; first < count; first += kBatchInputs / 2) {
    const int some = std::min(count - first, kBatchInputs / 2);
    Input terms[kBatchInputs];
    SlabSums products[kBatchInputs];
    for (int i = 0; i < some; ++i)
      terms[i] = inputs[first + i], terms[some + i] = second_term(terms[i], weights);
    multiply_slab(weights, first_row, terms, 2 * some, products);
    for (int i = 0; i < some; ++i)
      for (int row = 0; row < kSlabRows; ++row)
        sums[first + i].rows[row] = products[i].rows[row] + products[some + i].rows[row];
  }
}

constexpr int kMostSteps = 32;

// The most inputs that `streams_of_terms` takes.
inline int most_streamed_whole(const esker_matrix& weights) {
  return most_streamed_inputs(weights.type) / (has_two_terms(weights) ? 2 : 1);
}

inline void streams_of_terms(const esker_matrix& weights, int first, int steps, const Input* inputs,
                             int count, Floats* sums) {
  if (!has_two_terms(weights)) return multiply_streams(weights, first, steps, inputs, count, sums);
  Input terms[kFewInputs];
  Floats products[kMostSteps * kFewInputs];
  for (int i = 0; i < count; ++i)
    terms[2 * i] = inputs[i], terms[2 * i + 1] = second_term(inputs[i], weights);
  multiply_streams(weights, first, steps, terms, 2 * count, products);
  for (int i = 0; i < steps * count; ++i) sums[i] = products[2 * i] + products[2 * i + 1];
}

}  // namespace esker
