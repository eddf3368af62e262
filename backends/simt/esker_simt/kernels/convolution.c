// A causal filter for each column. A thread has four columns, for some of RUN rows of a sequence.
#include "sequence_rows.h"

#define RUN 32  // no filter reaches further, so only a sequence's first block reads its state
#define TAPS 4
#define QUADS 64  // of columns in a block
#define ROWS_AT_ONCE (THREADS / QUADS)

// A window has a block for each row, of which a sequence's first does all its rows. A prompt has
// one for every RUN rows. The result is cut into up to three parts.
KERNEL(convolution, THREADS, GLOBAL const float* x, GLOBAL const int* positions,
       GLOBAL const int* sequences, GLOBAL const int* settled, int count, GLOBAL const u64* states,
       int offset, GLOBAL const float* taps, int length, int dilation, int with_silu, int width,
       GLOBAL float* out, int n, GLOBAL float* out2, int n2, GLOBAL float* out3, int n3) {
  const Rows rows = {positions, sequences, settled, count};
  const bool is_prompt = count > RUN;
  const int wanted = 4 * (BID_X * QUADS + TID % QUADS), column = least(wanted, width - 4);
  const int first = is_prompt ? 0 : BID_Y, own_row = wanted < width ? TID / QUADS : RUN;
  Floats weights[TAPS];  // the newest first
  UNROLL for (int tap = 0; tap < TAPS; tap++) {
    weights[tap] = tap < length ? load4(taps + (length - 1 - tap) * width + column) : splat(0.0f);
  }
  if (!begins_sequence(rows, first)) return;
  GLOBAL float* state = (GLOBAL float*)(states[sequences[first]] + offset) + column;
  const int own = is_prompt ? RUN * BID_Y : first, reach = (length - 1) * dilation;
  const int end = least(own + RUN, end_of(rows, first, false)), kept = end_of(rows, first, true);
  const int start = positions[first] - first;  // the position that row 0 would have

  int place = column;
  if (place >= n) place -= n, out = out2, n = n2;
  if (place >= n) place -= n, out = out3, n = n3;

  UNROLL_BY(1) for (int row = own + own_row; row < end; row += ROWS_AT_ONCE) {
    Floats values[TAPS], sum = splat(0.0f);
    UNROLL for (int tap = 0; tap < TAPS; tap++) {
      const int source = row - tap * dilation;
      GLOBAL const float* from = source >= first ? x + (u64)source * width + column
                                                 : state + (start + source) % reach * width;
      values[tap] = tap < length && start + source >= 0 ? load4(from) : splat(0.0f);
    }
    UNROLL for (int i = 0; i < 4 * TAPS; i++) {
      sum.v[i % 4] = FMA(weights[i / 4].v[i % 4], values[i / 4].v[i % 4], sum.v[i % 4]);
    }
    UNROLL for (int i = 0; i < 4; i++) sum.v[i] = with_silu ? silu(sum.v[i]) : sum.v[i];
    store4(out + (u64)row * n + place, sum);
  }

  if (own != first) return;
  SYNC_GLOBAL();  // all have read the state
  const int oldest = greatest(first, kept - reach);
  UNROLL_BY(1) for (int row = oldest + own_row; row < kept; row += ROWS_AT_ONCE) {
    store4(state + (start + row) % reach * width, load4(x + (u64)row * width + column));
  }
}
