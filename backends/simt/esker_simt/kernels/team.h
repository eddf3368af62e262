// A team of threads multiplies COLUMNS weight rows by ROW_TILE rows of a window. A product is
// summed in an order that depends on the team's size alone.
#pragma once
#include "dot.h"

#ifndef KEEP_WHOLE
#define KEEP_WHOLE(pointer)
#endif

#define SQUAD 8  // a team is whole squads, whose sums meet by shuffles
#define SUMS (ROW_TILE * COLUMNS)
#define OWN_SUMS (SUMS > SQUAD ? SUMS / SQUAD : 1)

// The groups of each weight row that a thread asks for before it uses any. Floats have so little
// decoding that they need several, to keep memory busy.
#ifndef IN_FLIGHT
#define IN_FLIGHT (QUANTIZED ? 1 : 10 / COLUMNS)
#endif
// Cards with 16 lanes have few registers, and get fewer columns too.
#define DEPTH (WARP > 16 ? IN_FLIGHT : (IN_FLIGHT + 2) / 3)
// With several rows, turns past the end cost more than the wait that they would save.
#define LAST_DEPTH (ROW_TILE == 1 ? DEPTH : (DEPTH + 2) / 3)

// DEPTH turns if the row has them `all`. Otherwise LAST_DEPTH, of which it has at least the first.
DEV void take_turns(Operands in, GLOBAL const u8* columns[COLUMNS], const int rows[ROW_TILE],
                    int first, int team, bool all, float sums[SUMS]) {
  const int turns = all ? DEPTH : LAST_DEPTH;
  Weights w[DEPTH][COLUMNS];
  int groups[DEPTH];
  UNROLL for (int turn = 0; turn < DEPTH; turn++) {
    if (turn >= turns) break;
    groups[turn] = all || !turn ? first + turn * team : least(first + turn * team, in.groups - 1);
    UNROLL for (int c = 0; c < COLUMNS; c++) {
      w[turn][c] = unpack(columns[c], groups[turn], in.codebook);
    }
  }
  UNROLL for (int turn = 0; turn < DEPTH; turn++) {
    if (turn >= turns) break;
    UNROLL for (int r = 0; r < ROW_TILE; r++) {
      const Inputs x = load_inputs(in, (u32)(rows[r] * in.groups + groups[turn]));
      UNROLL for (int c = 0; c < COLUMNS; c++) {
        const float sum = multiply_add(w[turn][c], x, sums[r * COLUMNS + c]);
        if (groups[turn] == first + turn * team) sums[r * COLUMNS + c] = sum;
      }
    }
  }
}

// The share of one of `team` threads, which takes every team-th group from `member` on. The sums
// go row by row.
DEV void sum_share(Operands in, GLOBAL const u8* columns[COLUMNS], const int rows[ROW_TILE],
                   int member, int team, float sums[SUMS]) {
  UNROLL for (int i = 0; i < SUMS; i++) sums[i] = 0.0f;
  UNROLL for (int c = 0; c < COLUMNS; c++) KEEP_WHOLE(columns[c]);
  int first = member;
#if DEPTH > LAST_DEPTH
  UNROLL_BY(1) for (; first + (DEPTH - 1) * team < in.groups; first += DEPTH * team) {
    take_turns(in, columns, rows, first, team, true, sums);
  }
#endif
  UNROLL_BY(1) for (; first < in.groups; first += LAST_DEPTH * team) {
    take_turns(in, columns, rows, first, team, false, sums);
  }
}

// Adds up a squad's sums as `lane_sum` would, but each step leaves a lane half of them. It ends
// with OWN_SUMS of them at the front, from FIRST_DEALT on.
DEV void deal_sums(float sums[SUMS]) {
  UNROLL for (int step = SQUAD / 2; step > 0; step /= 2) {
    const int kept = SUMS * step / SQUAD;
    const bool is_upper = TID & step;
    UNROLL for (int i = 0; i < SUMS / 2; i++) {
      if (i >= kept) break;
      const float lower = sums[i], upper = sums[kept + i];
      sums[i] = (is_upper ? upper : lower) + SHUFFLE_XOR(is_upper ? lower : upper, step);
    }
    if (!kept) sums[0] += SHUFFLE_XOR(sums[0], step);
  }
}

// Where there are fewer sums than lanes, neighbours are dealt the same one. The first stores it.
#define FIRST_DEALT (TID % SQUAD * SUMS / SQUAD)
#define STORES_DEALT (TID * SUMS % SQUAD == 0)

// Rows `first` onwards of a matrix of `n`. Those past its end repeat the last.
DEV void find_columns(GLOBAL const u8* matrix, int row_bytes, int first, int n,
                      GLOBAL const u8* columns[COLUMNS]) {
  UNROLL for (int c = 0; c < COLUMNS; c++) {
    columns[c] = matrix + (u64)(u32)least(first + c, n - 1) * (u32)row_bytes;
  }
}
