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
  int input_rows[TILE], output_rows[TILE];
};

DEV void stage_turn(Operands in, const Task& task, int first, Staged& staged) {
  const int thread = fresh_thread(), step = thread % STEP;
  const int group = least(first + step, in.groups - 1);
  UNROLL for (int part = 0; part < TILE * STEP / THREADS; part++) {
    const int at = (part * THREADS + thread) / STEP,
              column = least(task.matrix.first + at, task.matrix.n - 1);
    const Weights w = unpack(task.matrix.start + (u64)column * in.row_bytes, group, in.codebook);
    const Inputs x = load_inputs(in, (u64)task.input_rows[at] * in.groups + group);
    stage(staged, at, step, first + step < in.groups, w, x);
  }
}

DEV void multiply_tile(Operands in, const Task& task, float scale) {
  SHARED(Staged, staged, 1);
  Sums sums = {};
  UNROLL_BY(1) for (int first = 0; first < in.groups; first += STEP) {
    SYNC();
    stage_turn(in, task, first, *staged);
    SYNC();
    if (first_row_of_warp(fresh_thread()) >= task.rows) continue;
    multiply_staged(*staged, least(STEP, in.groups - first), task.rows, sums);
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
       int row_bytes, int rows, float scale, const u8* matrix, float* out, int n, const u8* matrix2,
       float* out2, int n2, const u8* matrix3, float* out3, int n3) {
  SHARED(Task, task, 1);
  if (TID == 0) {
    task->matrix = matrix_of_block(TILE, matrix, out, n, matrix2, out2, n2, matrix3, out3, n3);
    task->rows = least(TILE, rows - BID_Y * TILE);
  }
  if (TID < TILE)
    task->input_rows[TID] = task->output_rows[TID] = least(BID_Y * TILE + TID, rows - 1);
  multiply_tile({values, scales, codebook, groups, row_bytes}, *task, scale);
}

KERNEL(expert_matmul, THREADS, const u8* values, const float* scales, const u8* codebook,
       int groups, int row_bytes, const int* members, const int* counts, int rows, const u64* table,
       int part, int pairs_per_input, float* out, int n) {
  SHARED(Task, task, 1);
  if (!table[3 * BID_Y + part]) return;
  if (TID == 0) task->matrix = {(const u8*)table[3 * BID_Y + part], out, n, BID_X * TILE};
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
