// The shape of matmul.cu's work. A block takes 128 columns by 128 rows, and a warp 32 by 64 of
// them. A turn of the block stages STEP groups of each.
#pragma once
#include "dot.h"
#include "tensor_cores.h"

constexpr int TILE = 128, STEP = 4;

// sums[m][n] is a matrix core's result: see column_of and row_of.
using Sums = float[2][8][4];

DEV int first_row_of_warp(int thread) { return thread / WARP / 4 * 64; }

DEV int column_of(int thread, int m, int i) {
  return thread / WARP % 4 * 32 + 16 * m + 8 * (i / 2) + thread % WARP / 4;
}

DEV int row_of(int thread, int n, int i) {
  return first_row_of_warp(thread) + 8 * n + 2 * (thread % 4) + i % 2;
}

// Whether the warp should go on to its rows 8 n onwards. Besides saving work, the branch keeps the
// compiler from loading so far ahead that registers run out.
DEV bool has_rows(int thread, int n, int rows) {
  return n == 0 || first_row_of_warp(thread) + 8 * n < rows;
}

// 32 bytes of each row or column, which is what one product takes. The two spare places put each
// half on other banks.
struct Panel {
  uint4 halves[2][TILE + 2];
};

// The warp's columns 16 m onwards, as a product's first operand.
DEV void load_columns(u32 (&a)[4], const Panel& panel, int thread, int m) {
  const int column = thread / WARP % 4 * 32 + 16 * m + thread % 16;
  load_matrices(a, (const u16*)&panel.halves[thread / 16 % 2][column]);
}

// The warp's rows 8 n onwards, as the second operands of products n and n + 1.
DEV void load_rows(u32 (&b)[4], const Panel& panel, int thread, int n) {
  const int row = first_row_of_warp(thread) + 8 * (n + thread / 16 % 2) + thread % 8;
  load_matrices(b, (const u16*)&panel.halves[thread / 8 % 2][row]);
}

// TID, hidden from the compiler. It would keep all that follows from it in registers, and spill.
DEV int fresh_thread() {
  int thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  __builtin_assume(thread >= 0 && thread < THREADS);
  return thread;
}
