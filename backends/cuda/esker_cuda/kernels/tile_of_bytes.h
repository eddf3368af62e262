// Quantised weights times int8 activations. Each group's product is scaled as it leaves the core.
#pragma once
#include "tile.h"

// One group of every row and column of the tile.
struct StagedGroup {
  Panel weights, inputs;
  float weight_scales[SCALES][TILE], offsets[SCALES][TILE];
  float input_scales[TILE], input_sums[SCALES][TILE];
  uint4 bias;     // read from here, since a constant is set up again for every product
  uint4 padding;  // puts the next group on other banks
};

struct Staged {
  StagedGroup groups[STEP];
};

DEV void stage_codes(Panel& panel, int at, const u32* q) {
  panel.halves[0][at] = {q[0], q[1], q[2], q[3]};
  panel.halves[1][at] = {q[4], q[5], q[6], q[7]};
}

DEV void stage(Staged& staged, int at, int step, bool live, Weights w, const Inputs& x) {
  UNROLL for (int i = 0; i < 8; i++) {
    // Minus CENTRE in each byte, with no borrow.
    if (CENTRE) w.q[i] = (w.q[i] + EACH_BYTE(128 - CENTRE)) ^ EACH_BYTE(128);
  }
  StagedGroup& group = staged.groups[step];
  stage_codes(group.weights, at, w.q);
  stage_codes(group.inputs, at, x.q);
  group.input_scales[at] = x.scale;
  if (at == 0) group.bias = {BIAS_BITS, BIAS_BITS, BIAS_BITS, BIAS_BITS};
  UNROLL for (int side = 0; side < SCALES; side++) {
    group.weight_scales[side][at] = w.scale[side];
    if (HAS_OFFSETS) group.offsets[side][at] = w.offset[side];
    if (HAS_OFFSETS) group.input_sums[side][at] = x.scale * x.sum[side];
  }
}

DEV void add_products(const StagedGroup& group, int rows, Sums& sums) {
  const int thread = fresh_thread();
  const uint4 bias = group.bias;
  u32 weights[2][4], inputs[4];
  float scales[2][2][SCALES];
  UNROLL for (int m = 0; m < 2; m++) {
    load_columns(weights[m], group.weights, thread, m);
    UNROLL for (int i = 0; i < 2 * SCALES; i++) {
      scales[m][i % 2][i / 2] = group.weight_scales[i / 2][column_of(thread, m, 2 * (i % 2))];
    }
  }
  UNROLL for (int n = 0; n < 8; n++) {
    if (!has_rows(thread, n, rows)) break;
    if (n % 2 == 0) load_rows(inputs, group.inputs, thread, n);
    const u32 low = inputs[2 * (n % 2)], high = inputs[2 * (n % 2) + 1];
    const float2 input_scales = *(const float2*)&group.input_scales[row_of(thread, n, 0)];
    UNROLL for (int m = 0; m < 2; m++) {
      u32 first[4], second[4];
      if (SCALES == 2) {
        multiply_bytes(first, weights[m][0], weights[m][1], low, bias);
        multiply_bytes(second, weights[m][2], weights[m][3], high, bias);
      } else {
        multiply_bytes(first, weights[m], low, high, bias);
      }
      UNROLL for (int i = 0; i < 4; i++) {
        // BIAS times a scale is exact, so taking that off loses nothing.
        const float* scale = scales[m][i / 2];
        float product = FMA(as_float(first[i]), scale[0], -BIAS * scale[0]);
        if (SCALES == 2) product = FMA(as_float(second[i]) - BIAS, scale[SCALES - 1], product);
        sums[m][n][i] = FMA(product, i % 2 ? input_scales.y : input_scales.x, sums[m][n][i]);
      }
    }
  }
}

DEV void subtract_offsets(const float* offsets, const float* input_sums, Sums& sums) {
  const int thread = fresh_thread();
  UNROLL for (int n = 0; n < 8; n++) {
    const float2 two = *(const float2*)&input_sums[row_of(thread, n, 0)];
    UNROLL for (int at = 0; at < 8; at++) {
      const int m = at / 4, i = at % 4;
      sums[m][n][i] = FMA(-offsets[column_of(thread, m, i)], i % 2 ? two.y : two.x, sums[m][n][i]);
    }
  }
}

// Two loops, since one would need more registers than two blocks of threads leave each other.
DEV void multiply_staged(const Staged& staged, int live_groups, int rows, Sums& sums) {
  UNROLL_BY(1) for (int step = 0; step < live_groups; step++) {
    add_products(staged.groups[step], rows, sums);
  }
  UNROLL_BY(1) for (int at = 0; HAS_OFFSETS && at < SCALES * live_groups; at++) {
    const StagedGroup& group = staged.groups[at / SCALES];
    subtract_offsets(group.offsets[at % SCALES], group.input_sums[at % SCALES], sums);
  }
}
