// Float weights times float activations. Each is split into two bfloat16 terms, which keep its
// range and 16 of its bits. The product of the two small terms is left out.
#pragma once
#include "tile.h"

#ifdef FITS_BFLOAT16
constexpr int WEIGHT_TERMS = 1;
#else
constexpr int WEIGHT_TERMS = 2;
#endif

// By term, and by pair of groups.
struct Staged {
  Panel weights[WEIGHT_TERMS][STEP / 2], inputs[2][STEP / 2];
};

// Rounds the values, and leaves in them what the rounding lost.
DEV uint4 take_term(Octet& values, u32 mask) {
  u32 pairs[4];
  UNROLL for (int i = 0; i < 4; i++) {
    float* two = values.part[i / 2].v + 2 * (i % 2);
    pairs[i] = pack_bfloats(two[0], two[1]);
    two[0] -= as_float(pairs[i] << 16);
    two[1] -= as_float(pairs[i] & 0xffff0000u);
  }
  return {pairs[0] & mask, pairs[1] & mask, pairs[2] & mask, pairs[3] & mask};
}

DEV void stage(Staged& staged, int at, int step, bool live, Weights w, Inputs x) {
  const u32 mask = live ? ~0u : 0u;  // a branch would make each load wait for the one before
  UNROLL for (int term = 0; term < 2; term++) {
    if (term < WEIGHT_TERMS)
      staged.weights[term][step / 2].halves[step % 2][at] = take_term(w, mask);
    staged.inputs[term][step / 2].halves[step % 2][at] = take_term(x, mask);
  }
}

DEV void multiply_panels(const Panel& columns, const Panel& panel, int rows, Sums& sums) {
  const int thread = TID;
  u32 weights[2][4], inputs[4];
  UNROLL for (int m = 0; m < 2; m++) load_columns(weights[m], columns, thread, m);
  UNROLL for (int n = 0; n < 8; n++) {
    if (n % 2 == 0 && !has_rows(thread, n, rows)) break;
    if (n % 2 == 0) load_rows(inputs, panel, thread, n);
    UNROLL for (int m = 0; m < 2; m++) {
      multiply_bfloats(sums[m][n], weights[m], inputs[2 * (n % 2)], inputs[2 * (n % 2) + 1]);
    }
  }
}

DEV void multiply_staged(const Staged& staged, int live_groups, int rows, Sums& sums) {
  UNROLL_BY(1) for (int pair = 0; pair < STEP / 2; pair++) {
    UNROLL for (int terms = 0; terms <= WEIGHT_TERMS; terms++) {
      const Panel& columns = staged.weights[terms / 2][pair];
      multiply_panels(columns, staged.inputs[terms % 2][pair], rows, sums);
    }
  }
}
