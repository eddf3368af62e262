// A causal filter for each column. A thread has four columns, for up to RUN rows of one sequence.
#include "sequence_rows.h"

#define RUN 32  // no filter reaches further, so only a sequence's first block reads its state
#define FILTER_THREADS 64

// A window has a block for each row, of which a sequence's first does all its rows. A prompt has
// one for every RUN rows. The result is cut into up to three parts.
KERNEL(convolution, FILTER_THREADS, GLOBAL const float* x, GLOBAL const int* positions,
       GLOBAL const int* sequences, GLOBAL const int* settled, int count, GLOBAL const u64* states,
       int offset, GLOBAL const float* taps, int reach, int dilation, int with_silu, int width,
       GLOBAL float* out, int n, GLOBAL float* out2, int n2, GLOBAL float* out3, int n3) {
  const Rows rows = {positions, sequences, settled, count};
  const bool is_prompt = count > RUN;
  const int column = 4 * (BID_X * FILTER_THREADS + TID), first = is_prompt ? 0 : BID_Y;
  if (column >= width || !begins_sequence(rows, first)) return;
  const int own = is_prompt ? RUN * BID_Y : first,
            end = least(own + RUN, end_of(rows, first, false));
  const int start = positions[first] - first;  // the position that row 0 would have
  GLOBAL float* state = (GLOBAL float*)(states[sequences[first]] + offset) + column;

  int place = column;
  if (place >= n) place -= n, out = out2, n = n2;
  if (place >= n) place -= n, out = out3, n = n3;

  for (int row = own; row < end; row++) {
    Floats sum = splat(0.0f);
    UNROLL_BY(4) for (int tap = 0; tap * dilation <= reach; tap++) {
      const int source = row - reach + tap * dilation;
      if (start + source < 0) continue;
      const Floats values = source >= first ? load4(x + (u64)source * width + column)
                                            : load4(state + (start + source) % reach * width);
      const Floats weights = load4(taps + tap * width + column);
      UNROLL for (int i = 0; i < 4; i++) sum.v[i] = FMA(weights.v[i], values.v[i], sum.v[i]);
    }
    UNROLL for (int i = 0; i < 4; i++) sum.v[i] = with_silu ? silu(sum.v[i]) : sum.v[i];
    store4(out + (u64)row * n + place, sum);
  }

  if (own != first) return;
  const int kept = end_of(rows, first, true);
  for (int row = greatest(first, kept - reach); row < kept; row++) {
    store4(state + (start + row) % reach * width, load4(x + (u64)row * width + column));
  }
}
