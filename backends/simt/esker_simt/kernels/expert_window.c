// Experts times a window. BID_Y is a pair of a row and one of its choices. A team of 8 lanes takes
// two weight rows, of the types TYPE and SECOND_TYPE.
#include "activations.h"
#include "dot.h"
#if QUANTIZED
#include DECODER(SECOND_TYPE)
#endif

#define TEAM 8
#define TEAMS (THREADS / TEAM)

// Null if the pair is dead or the expert absent.
DEV GLOBAL const u8* matrix_of(GLOBAL const u64* table, int id, int part) {
  return (GLOBAL const u8*)(id < 0 ? 0 : table[3 * id + part]);
}

DEV void two_products(GLOBAL const u8* first, GLOBAL const u8* second, GLOBAL const u8* values,
                      GLOBAL const float* scales, int row, int groups, float* sums) {
  sums[0] = sums[1] = 0.0f;
  UNROLL_BY(4) for (int group = TID % TEAM; group < groups; group += TEAM) {
    const Inputs x = load_inputs(values, scales, row * groups + group);
    sums[0] = multiply_add(UNPACK(TYPE, first, group), x, sums[0]);
    sums[1] = multiply_add(UNPACK(SECOND_TYPE, second, group), x, sums[1]);
  }
  sums[0] = lane_sum(sums[0], TEAM);
  sums[1] = lane_sum(sums[1], TEAM);
}

// A block makes 32 hidden values, which is what one int8 scale covers.
KERNEL(expert_gate_up, THREADS, GLOBAL const u8* values, GLOBAL const float* scales,
       GLOBAL const int* ids, GLOBAL const u64* table, GLOBAL float* out, GLOBAL u32* out_codes,
       GLOBAL float* out_scales, int top_k, int groups, int width, int gate_bytes, int up_bytes) {
  SHARED(float, hidden, TEAMS);
  const int pair = BID_Y, column = BID_X * TEAMS + TID / TEAM;
  GLOBAL const u8* gate = matrix_of(table, ids[pair], 0);
  GLOBAL const u8* up = matrix_of(table, ids[pair], 1);
  if (!gate) return;

  float sums[2];
  two_products(gate + column * gate_bytes, up + column * up_bytes, values, scales, pair / top_k,
               groups, sums);
  if (TID % TEAM == 0) hidden[TID / TEAM] = silu(sums[0]) * sums[1];
  SYNC();

  const Floats four = ((LOCAL const Floats*)hidden)[TID % 8];
  const u64 at = (u64)pair * width + BID_X * TEAMS + 4 * TID;
  if (TID < 8) store4(out + at, four);
  store_codes(four, at, TID < 8, out_codes, out_scales);
}

KERNEL(expert_down, THREADS, GLOBAL const u8* values, GLOBAL const float* scales,
       GLOBAL const int* ids, GLOBAL const u64* table, GLOBAL float* out, int groups, int hidden,
       int row_bytes) {
  const int pair = BID_Y, column = 2 * (BID_X * TEAMS + TID / TEAM);
  GLOBAL const u8* down = matrix_of(table, ids[pair], 2);
  if (!down) return;

  float sums[2];
  GLOBAL const u8* row = down + least(column, hidden - 2) * row_bytes;
  two_products(row, row + row_bytes, values, scales, pair, groups, sums);
  if (TID % TEAM == 0 && column < hidden) {
    out[(u64)pair * hidden + column] = sums[0];
    out[(u64)pair * hidden + column + 1] = sums[1];
  }
}
