// Gates, and the ops of a residual that is `count` streams of `width`, side by side.
#include "norm.h"

// For kernels with a block for each row BID_X, and each 4 * THREADS of its columns.
#define COLUMN (4 * (BID_Y * THREADS + TID))
#define RUN_LANES (WARP < 32 ? WARP : 32)

DEV Floats gated(Floats values, Floats gates, int with_silu) {
  UNROLL for (int i = 0; i < 4; i++) {
    values.v[i] *= sigmoid(gates.v[i]) * (with_silu ? gates.v[i] : 1.0f);
  }
  return values;
}

KERNEL(gate, THREADS, GLOBAL const float* x, GLOBAL const float* gates, int with_silu,
       GLOBAL float* out, GLOBAL u32* codes, GLOBAL float* scales, int width) {
  const u64 at = (u64)BID_X * width + least(COLUMN, width - 4);
  const Floats values = gated(load4(x + at), load4(gates + at), with_silu);
  if (COLUMN < width) store4(out + at, values);
  if (codes) store_codes(values, at, COLUMN < width, codes, scales);
}

// For short runs such as heads: RUN_LANES threads take each of `runs`, counted through all rows.
KERNEL(norm_gate, THREADS, GLOBAL const float* x, GLOBAL const float* gain, float epsilon,
       GLOBAL const float* gates, int with_silu, GLOBAL float* out, GLOBAL u32* codes,
       GLOBAL float* scales, int width, int runs) {
  const int run = BID_X * (THREADS / RUN_LANES) + TID / RUN_LANES, own = 4 * (TID % RUN_LANES);
  const u64 start = (u64)least(run, runs - 1) * width;
  float squares = 0.0f;
  for (int column = own; column < width; column += 4 * RUN_LANES) {
    const Floats values = load4(x + start + column);
    squares = dot4(values, values, squares);
  }
  const float factor = 1.0f / SQRT(lane_sum(squares, RUN_LANES) / (float)width + epsilon);

  for (int turn = 0; turn < width; turn += 4 * RUN_LANES) {
    const int column = least(turn + own, width - 4);
    const bool live = run < runs && turn + own < width;
    Floats values = scaled(factor, load4(x + start + column));
    const Floats gains = load4(gain + column);
    UNROLL for (int i = 0; i < 4; i++) values.v[i] *= gains.v[i];
    values = gated(values, load4(gates + start + column), with_silu);
    if (live) store4(out + start + column, values);
    if (codes) store_codes(values, start + column, live, codes, scales);
  }
}

KERNEL(take_runs, THREADS, GLOBAL const float* x, int x_width, int start, int length, int stride,
       GLOBAL float* out, int width) {
  if (COLUMN >= width) return;
  const int source = start + COLUMN / length * stride + COLUMN % length;
  store4(out + (u64)BID_X * width + COLUMN, load4(x + (u64)BID_X * x_width + source));
}

KERNEL(mix_streams, THREADS, GLOBAL const float* streams, GLOBAL const float* gates, int count,
       GLOBAL float* out, GLOBAL u32* codes, GLOBAL float* scales, int width) {
  const int column = least(COLUMN, width - 4);
  Floats mean = splat(0.0f);
  UNROLL_BY(4) for (int stream = 0; stream < count; stream++) {
    const u64 at = ((u64)BID_X * count + stream) * width + column;
    mean = add_scaled(mean, 1.0f / (float)count, gated(load4(streams + at), load4(gates + at), 0));
  }
  const u64 at = (u64)BID_X * width + column;
  if (COLUMN < width) store4(out + at, mean);
  if (codes) store_codes(mean, at, COLUMN < width, codes, scales);
}

// From here on, BID_X is one stream of one row.
DEV Batch add_to_stream(GLOBAL const float* streams, GLOBAL const float* branch,
                        GLOBAL const float* strengths, float scale, int count, GLOBAL float* sum,
                        int first, int width) {
  const u64 run = (u64)BID_X * width;
  const Batch values = load_batch(streams + run, first, width);
  const Batch terms = load_batch(branch + (u64)(BID_X / count) * width, first, width);
  return store_sum(sum + run, first, width, values, scale * sigmoid(strengths[BID_X]), terms);
}

KERNEL(inject, THREADS, GLOBAL const float* streams, GLOBAL const float* branch,
       GLOBAL const float* strengths, float scale, int count, GLOBAL float* sum, int width) {
  FOR_SPANS(width) add_to_stream(streams, branch, strengths, scale, count, sum, first, width);
}

KERNEL(inject_norm, THREADS, GLOBAL const float* streams, GLOBAL const float* branch,
       GLOBAL const float* strengths, float scale, int count, GLOBAL float* sum,
       GLOBAL const float* gain, float epsilon, GLOBAL float* out, GLOBAL u32* codes,
       GLOBAL float* scales, int width, int gains) {
  SHARED(float, scratch, THREADS / WARP);
  const Norm norm = {gain + BID_X % gains * width, epsilon, out, codes, scales, width};
  Batch values, first_gains = load_batch(norm.gain, 0, width);
  float squares = 0.0f;
  FOR_SPANS(width) {
    values = add_to_stream(streams, branch, strengths, scale, count, sum, first, width);
    squares = add_squares(values, squares);
  }
  normalise(norm, sum, values, first_gains, squares, scratch);
}

KERNEL(match_streams, THREADS, GLOBAL const float* keys, GLOBAL const float* queries,
       GLOBAL const float* value, int count, GLOBAL float* out, int width) {
  SHARED(float, scratch, THREADS / WARP);
  const u64 start = (u64)BID_X * width;
  float match = 0.0f;
  for (int column = 4 * TID; column < width; column += 4 * THREADS) {
    match = dot4(load4(keys + start + column), load4(queries + start + column), match);
  }
  match = block_sum(match, scratch) / SQRT((float)width);
  const float sign = match > 0.0f ? 1.0f : match < 0.0f ? -1.0f : match;
  const float strength = sigmoid(sign * SQRT(FMAX(FABS(match), 1e-6f)));
  for (int column = 4 * TID; column < width; column += 4 * THREADS) {
    const Floats values = load4(value + (u64)(BID_X / count) * width + column);
    store4(out + start + column, scaled(strength, values));
  }
}
