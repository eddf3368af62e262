// Which rows of a step belong together, for the ops with recurrent state.
#pragma once
#include "common.h"

typedef struct {
  GLOBAL const int* positions;
  GLOBAL const int* sequences;
  GLOBAL const int* settled;
  int count;
} Rows;

// Without short cuts, so that its loads do not wait for each other.
DEV bool is_row_of(Rows rows, int row, int sequence) {
  const int at = greatest(row, 0);
  return (row >= 0) & (rows.positions[at] >= 0) & (rows.sequences[at] == sequence);
}

DEV bool begins_sequence(Rows rows, int row) {
  return (rows.positions[row] >= 0) & !is_row_of(rows, row - 1, rows.sequences[row]);
}

// Of the sequence that begins at `first`: just past its last row, or its last settled one. The
// search runs backwards, since a prompt's rows all qualify.
DEV int end_of(Rows rows, int first, bool settled) {
  int last = rows.count - 1;
  while (last >= first) {
    if (is_row_of(rows, last, rows.sequences[first]) & (!settled | (rows.settled[last] != 0)))
      break;
    last--;
  }
  return last + 1;
}
