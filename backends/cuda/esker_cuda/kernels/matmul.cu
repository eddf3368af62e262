// The kit's matmul.c on matrix cores, for quantised types. A block takes 128 columns by 128 rows,
// and a warp 32 by 64 of them. -DHALVES says that a group's two scales may differ.
#include "dot.h"
#include "tensor_cores.h"

constexpr int TILE = 128, STEP = 4, STAGED = TILE * STEP / THREADS;

// Products count from the bits of this float, which saves converting them. Its product with a
// weight's scale is exact, so taking that off again loses nothing.
constexpr float BIAS = 12582912.0f;
constexpr u32 BIAS_BITS = 0x4b400000;

struct Operands {
  const u8* values;
  const float* scales;
  const u8* matrix;
  int groups, row_bytes, n;
};

// One group of every row and column of the tile.
struct Staged {
  uint2 weights[TILE][4], inputs[TILE][4];
  float4 weight_scales[TILE];  // two scales, the offset, and the first scale's share of the bias
  float2 input_scales[TILE];   // the scale, and the sum of the values
  float padding[16];           // puts the next group on other banks
};

DEV void stage_codes(uint2* target, const u32* q) {
  ((uint4*)target)[0] = {q[0], q[4], q[1], q[5]};
  ((uint4*)target)[1] = {q[2], q[6], q[3], q[7]};
}

DEV void stage(Operands in, const int (&input_rows)[STAGED], int first, Staged* staged) {
  const int group = least(first + TID % STEP, in.groups - 1);
  Staged& own = staged[TID % STEP];
  UNROLL for (int turn = 0; turn < STAGED; turn++) {
    const int at = (turn * THREADS + TID) / STEP, column = least(BID_X * TILE + at, in.n - 1);
    const Weights w = UNPACK(TYPE, in.matrix + (u64)column * in.row_bytes, group);
    const Inputs x = load_inputs(in.values, in.scales, (u64)input_rows[turn] * in.groups + group);
    stage_codes(own.weights[at], w.q);
    stage_codes(own.inputs[at], x.q);
    own.weight_scales[at] = {w.scale[0], w.scale[1], w.offset, -BIAS * w.scale[0]};
    own.input_scales[at] = {x.scale, x.scale * x.sum};
  }
}

// sums[m][n] is a matrix core's result: see column_of and row_of.
using Sums = float[2][8][4];
DEV int column_of(int m, int i) { return TID / WARP % 4 * 32 + 16 * m + 8 * (i / 2) + LANE / 4; }
DEV int row_of(int n, int i) { return TID / WARP / 4 * 64 + 8 * n + 2 * (LANE % 4) + i % 2; }

DEV void multiply_group(const Staged& group, int rows, Sums& sums) {
  uint2 weights[2][2];
  float4 scales[2][2];
  UNROLL for (int i = 0; i < 4; i++) {
    weights[i / 2][i % 2] = group.weights[column_of(i / 2, 2 * (i % 2))][LANE % 4];
    scales[i / 2][i % 2] = group.weight_scales[column_of(i / 2, 2 * (i % 2))];
  }
  if (TID / WARP / 4 * 64 >= rows) return;
  UNROLL for (int n = 0; n < 8; n++) {
    const uint2 inputs = group.inputs[TID / WARP / 4 * 64 + 8 * n + LANE / 4][LANE % 4];
    const Floats input_scales = *(const Floats*)&group.input_scales[row_of(n, 0)];
    UNROLL for (int m = 0; m < 2; m++) {
      u32 first[4], second[4];
      if (HALVES) {
        multiply_bytes(first, weights[m][0].x, weights[m][1].x, inputs.x, BIAS_BITS);
        multiply_bytes(second, weights[m][0].y, weights[m][1].y, inputs.y, BIAS_BITS);
      } else {
        multiply_bytes(first, weights[m][0], weights[m][1], inputs, BIAS_BITS);
      }
      UNROLL for (int i = 0; i < 4; i++) {
        const float4 scale = scales[m][i / 2];
        float product = FMA(as_float(first[i]), scale.x, scale.w);
        if (HALVES) product = FMA(as_float(second[i]) - BIAS, scale.y, product);
        const float sum = FMA(product, input_scales.v[2 * (i % 2)], sums[m][n][i]);
        sums[m][n][i] = FMA(-scale.z, input_scales.v[2 * (i % 2) + 1], sum);
      }
    }
  }
}

// The tile has `rows` rows. Row r reads row `input_row(r)`, and writes row `output_row(r)`.
template <typename InputRow, typename OutputRow>
DEV void multiply_tile(Operands in, int rows, InputRow input_row, OutputRow output_row, float scale,
                       float* out) {
  SHARED(Staged, staged, STEP);
  int input_rows[STAGED];
  UNROLL for (int turn = 0; turn < STAGED; turn++) {
    input_rows[turn] = input_row(least((turn * THREADS + TID) / STEP, rows - 1));
  }
  Sums sums = {};
  for (int first = 0; first < in.groups; first += STEP) {
    SYNC();
    stage(in, input_rows, first, staged);
    SYNC();
    UNROLL_BY(1) for (int g = 0; g < least(STEP, in.groups - first); g++) {
      multiply_group(staged[g], rows, sums);
    }
  }

  UNROLL for (int r = 0; r < 16; r++) {
    if (row_of(r / 2, r % 2) >= rows) continue;
    float* target = out + (u64)output_row(row_of(r / 2, r % 2)) * in.n;
    UNROLL for (int c = 0; c < 4; c++) {
      const int m = c / 2, i = 2 * (c % 2) + r % 2, column = BID_X * TILE + column_of(m, i);
      if (column < in.n) target[column] = scale * sums[m][r / 2][i];
    }
  }
}

KERNEL(matmul, THREADS, const u8* values, const float* scales, int rows, int groups, int row_bytes,
       float scale, const u8* matrix, float* out, int n) {
  const auto row = [](int r) { return BID_Y * TILE + r; };
  const Operands in = {values, scales, matrix, groups, row_bytes, n};
  multiply_tile(in, least(TILE, rows - BID_Y * TILE), row, row, scale, out);
}

KERNEL(expert_matmul, THREADS, const u8* values, const float* scales, const int* members,
       const int* counts, int rows, int pairs_per_input, int groups, int row_bytes,
       const u64* table, int part, float* out, int n) {
  const Operands in = {values, scales, (const u8*)table[3 * BID_Y + part], groups, row_bytes, n};
  const int count = in.matrix ? counts[BID_Y] : 0;
  for (int first = 0; first < count; first += TILE) {
    const auto pair = [&](int r) { return members[(u64)BID_Y * rows + first + r]; };
    const auto input = [&](int r) { return pair(r) / pairs_per_input; };
    multiply_tile(in, least(TILE, count - first), input, pair, 1.0f, out);
  }
}
