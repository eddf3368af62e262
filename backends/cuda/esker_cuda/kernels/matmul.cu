// The kit's matmul.c on matrix cores.
#if QUANTIZED
#include "tile_of_bytes.h"
#else
#include "tile_of_floats.h"
#endif
#include "matrices.h"

// What a block is to multiply. It lies in shared memory, since the sums leave no registers for it.
struct Task {
  Matrix matrix;
  int rows, end;  // of this tile, and where the next one starts
  int first_group, last_group;
  int input_rows[TILE], output_rows[TILE];
};

// All loads come first, so that they wait for memory together, and beside the last turn's products.
DEV void stage_turn(Operands in, const Task& task, int first, Staged& staged) {
  const int thread = fresh_thread(), step = thread % STEP;
  const int group = least(first + step, task.last_group);
  constexpr int PARTS = TILE * STEP / THREADS;
  Weights w[PARTS];
  Inputs x[PARTS];
  UNROLL for (int part = 0; part < PARTS; part++) {
    const int at = (part * THREADS + thread) / STEP;
    const int column = least(task.matrix.first + at, task.matrix.n - 1);
    w[part] = unpack(task.matrix.start + (u64)column * in.row_bytes, group, in.codebook);
    x[part] = load_inputs(in, (u64)task.input_rows[at] * in.groups + group);
  }
  SYNC();
  UNROLL for (int part = 0; part < PARTS; part++) {
    const int at = (part * THREADS + thread) / STEP;
    stage(staged, at, step, first + step <= task.last_group, w[part], x[part]);
  }
}

DEV void multiply_tile(Operands in, const Task& task, float scale) {
  SHARED(Staged, staged, 1);
  Sums sums = {};
  SYNC();
  UNROLL_BY(1) for (int first = task.first_group; first <= task.last_group; first += STEP) {
    stage_turn(in, task, first, *staged);
    SYNC();
    if (first_row_of_warp(fresh_thread()) >= task.rows) continue;
    multiply_staged(*staged, least(STEP, task.last_group + 1 - first), task.rows, sums);
  }

  const int thread = fresh_thread();
  const Matrix matrix = task.matrix;
  UNROLL for (int r = 0; r < 16; r++) {
    const int row = row_of(thread, r / 2, r % 2);
    if (row >= task.rows) continue;
    float* target = matrix.out + (u64)task.output_rows[row] * matrix.n;
    UNROLL for (int c = 0; c < 4; c++) {
      const int m = c / 2, i = 2 * (c % 2) + r % 2, column = matrix.first + column_of(thread, m, i);
      if (column < matrix.n) target[column] = scale * sums[m][r / 2][i];
    }
  }
}

KERNEL(matmul, THREADS, const u8* values, const float* scales, const u8* codebook, int groups,
       int row_bytes, int rows, float scale, int slice_groups, const u8* matrix, float* out, int n,
       const u8* matrix2, float* out2, int n2, const u8* matrix3, float* out3, int n3) {
  SHARED(Task, task, 1);
  const Slice slice = slice_of_block(TILE, rows, groups, slice_groups);
  if (TID == 0) {
    task->matrix = matrix_of_block(TILE, matrix, out, n, matrix2, out2, n2, matrix3, out3, n3);
    task->rows = least(TILE, rows - slice.first_row);
    task->first_group = slice.begin, task->last_group = slice.end - 1;
  }
  if (TID < TILE) {
    task->input_rows[TID] = least(slice.first_row + TID, rows - 1);
    task->output_rows[TID] = slice.first_result + TID;
  }
  multiply_tile({values, scales, codebook, groups, row_bytes}, *task, scale);
}

KERNEL(expert_matmul, THREADS, const u8* values, const float* scales, const u8* codebook,
       int groups, int row_bytes, const int* members, const int* counts, int rows, const u64* table,
       int part, int pairs_per_input, float* out, int n) {
  SHARED(Task, task, 1);
  if (!table[3 * BID_Y + part]) return;
  if (TID == 0) {
    task->matrix = {(const u8*)table[3 * BID_Y + part], out, n, BID_X * TILE};
    task->first_group = 0, task->last_group = groups - 1;
  }
  for (int first = 0; first < counts[BID_Y]; first = task->end) {
    const int thread = fresh_thread(), count = least(TILE, counts[BID_Y] - first);
    SYNC();
    if (thread == 0) task->rows = count, task->end = first + count;
    if (thread < TILE) {
      const int pair = members[(u64)BID_Y * rows + first + least(thread, count - 1)];
      task->input_rows[thread] = pair / pairs_per_input;
      task->output_rows[thread] = pair;
    }
    multiply_tile({values, scales, codebook, groups, row_bytes}, *task, 1.0f);
  }
}
