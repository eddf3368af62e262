// The ops on dense weights: MatMul, Embed and DecodeRows.
#include "input_rows.h"
#include "slabs.h"
#include "weight_types.h"

namespace esker {
namespace {

InputRows inputs_of(const esker_matmul& op, int rows, Scratch& scratch) {
  Form form = Form::kFloats;
  for (int which = 0; which < op.count; ++which) form = form | form_of(op.weights[which].type);
  return {op.x, op.weights[0].columns, rows, form, scratch};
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
    decode_row(op.weight, token, op.scale, out);
  });
}

void run(const esker_decode_rows& op, const Launch& launch) {
  launch.for_rows(4 * op.width, [&](int64_t row) {
    decode_row({op.blocks + row * op.row_bytes, op.type, 1, op.width}, 0, 1,
               op.out + row * op.width);
  });
}

}  // namespace esker
