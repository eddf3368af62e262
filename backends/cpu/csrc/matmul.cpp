// The ops on dense weights: MatMul and Embed.
#include "input_rows.h"
#include "weight_types.h"

namespace esker {
namespace {

InputRows inputs_of(const esker_matmul& op, int rows, Scratch& scratch) {
  bool quantized = std::any_of(op.weights, op.weights + op.count, [](const esker_matrix& weights) {
    return facts_of(weights.type).quantized;
  });
  return {op.x, op.weights[0].columns, rows, quantized, scratch};
}

// Here a lane is a block of the one row.
template <class Type>
void decode_row(const esker_matrix& weights, int64_t row, float scale, float* out) {
  int blocks = weights.columns / Type::kWeights;
  for (int first = 0; first < blocks; first += kLanes) {
    typename Type::Run runs[Type::kWeights / Type::Run::kLength], *next = runs;
    int count = std::min(kLanes, blocks - first);
    Type::decode(Blocks(weights.data + (row * blocks + first) * Type::kBytes, Type::kBytes, count),
                 [&](const auto& run) { *next++ = run; });
    for (int i = 0; i < Type::kWeights; ++i) {
      Floats values = scale * runs[i / Type::Run::kLength].at(i % Type::Run::kLength);
      for (int lane = 0; lane < count; ++lane)
        out[(first + lane) * Type::kWeights + i] = values[lane];
    }
  }
}

}  // namespace

int64_t workspace(const esker_matmul& op, int rows) {
  Scratch scratch;
  inputs_of(op, rows, scratch);
  return scratch.size();
}

void run(const esker_matmul& op, const Launch& launch) {
  Scratch scratch(launch.workspace);
  InputRows x = inputs_of(op, launch.rows, scratch);
  x.quantize_all(launch);

  auto slabs_of = [&](int which) { return divide_up(op.weights[which].rows, kSlabRows); };
  int slabs = 0;
  for (int which = 0; which < op.count; ++which) slabs += slabs_of(which);

  launch.pool.for_each(divide_up(launch.rows, kBatchInputs) * slabs, [&](int task) {
    int which = 0, slab = task % slabs;
    while (slab >= slabs_of(which)) slab -= slabs_of(which++);
    int64_t first = task / slabs * kBatchInputs, width = op.weights[which].rows;
    int count = std::min<int>(kBatchInputs, launch.rows - first);

    Input inputs[kBatchInputs];
    SlabSums sums[kBatchInputs];
    for (int i = 0; i < count; ++i) inputs[i] = x[first + i];
    multiply(op.weights[which], slab, inputs, count, sums);

    int columns = std::min<int>(kSlabRows, width - slab * kSlabRows);
    for (int i = 0; i < count; ++i) {
      float* out = op.outs[which] + (first + i) * width + slab * kSlabRows;
      for (int j = 0; j < columns; ++j) out[j] = op.scale * sums[i].rows[j];
    }
  });
}

void run(const esker_embed& op, const Launch& launch) {
  int width = op.weight.columns;
  launch.for_rows(width, [&](int64_t row) {
    int32_t token = op.tokens[row];
    float* out = op.out + row * width;
    if (token < 0 || token >= op.weight.rows) return std::fill(out, out + width, kNaN);
    with_type(op.weight.type,
              [&](auto type) { decode_row<decltype(type)>(op.weight, token, op.scale, out); });
  });
}

}  // namespace esker
