// The ops on dense weights: MatMul and Embed.
#include "input_rows.h"
#include "slabs.h"
#include "weight_types.h"

namespace esker {
namespace {

InputRows inputs_of(const esker_matmul& op, int rows, Scratch& scratch) {
  Form form = Form::kFloats;
  for (int which = 0; which < op.count; ++which)
    form = std::max(form, form_of(op.weights[which].type));
  return {op.x, op.weights[0].columns, rows, form, scratch};
}

// Here a lane is a block of the one row.
template <class Type>
void decode_row(const esker_matrix& weights, int64_t row, float scale, float* out) {
  int blocks = weights.columns / Type::kWeights;
  for (int first = 0; first < blocks; first += kLanes) {
    typename Type::Run runs[Type::kRuns], *next = runs;
    int count = std::min(kLanes, blocks - first);
    Blocks lanes(weights.data + (row * blocks + first) * Type::kBytes,
                 [&](int lane) { return std::min(lane, count - 1) * Type::kBytes; });
    Type::decode(lanes, [&](const auto& run) { *next++ = run; });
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

  auto slabs_of = [&](int which) {
    return Slabs(op.weights[which].rows, launch.rows <= kFewInputs);
  };
  int slab_count = 0;
  for (int which = 0; which < op.count; ++which) slab_count += slabs_of(which).count();

  launch.pool.for_each(divide_up(launch.rows, kBatchInputs) * slab_count, [&](int task) {
    int which = 0, index = task % slab_count;
    while (index >= slabs_of(which).count()) index -= slabs_of(which++).count();
    const esker_matrix& weights = op.weights[which];
    int64_t first = task / slab_count * kBatchInputs;
    int count = std::min<int>(kBatchInputs, launch.rows - first);
    auto input = [&](int i) { return x[first + i]; };
    auto out = [&](int i) { return op.outs[which] + (first + i) * weights.rows; };
    slabs_of(which).multiply_into(weights, index, count, input, op.scale, out);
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
