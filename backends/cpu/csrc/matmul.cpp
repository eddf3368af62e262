// The ops on dense weights: MatMul, Embed and DecodeRows.
#include "input_rows.h"
#include "parts.h"
#include "weight_types.h"

namespace esker {
namespace {

InputRows inputs_of(const esker_matmul& op, int rows, Scratch& scratch) {
  Form form = Form::kFloats;
  for (int which = 0; which < op.count; ++which) form = form | form_of(op.weights[which].type);
  return {op.x, op.weights[0].columns, rows, form, op.weights[0].wide != 0, scratch};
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

  auto parts = [&](int sweep) { return parts_of(op.weights[sweep % op.count].rows); };
  int batch_parts = 0;
  for (int which = 0; which < op.count; ++which) batch_parts += parts(which);

  auto compute = [&](int sweep, int first_part, int end_part) {
    const esker_matrix& weights = op.weights[sweep % op.count];
    int64_t first = sweep / op.count * kBatchInputs;
    auto input = [&](int i) { return x[first + i]; };
    auto out = [&](int i) { return op.outs[sweep % op.count] + (first + i) * weights.rows; };
    Product(weights, op.scale, std::min<int>(kBatchInputs, launch.rows - first), input, out)
        .compute_parts(first_part, end_part);
  };
  launch.pool.for_runs(divide_up(launch.rows, kBatchInputs) * batch_parts,
                       least_parts(op.weights[0].columns, launch.rows),
                       [&](int first, int end) { for_shares(first, end, parts, compute); });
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
    decode_row({op.blocks + row * op.row_bytes, op.type, 1, op.width, false}, 0, 1,
               op.out + row * op.width);
  });
}

}  // namespace esker
