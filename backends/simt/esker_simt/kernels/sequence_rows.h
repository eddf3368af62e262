// Which rows of a step belong together, for the ops with recurrent state.
#pragma once
#include "common.h"

typedef struct {
  GLOBAL const int* positions;
  GLOBAL const int* sequences;
  GLOBAL const int* settled;
  int count;
} Rows;

DEV bool is_row_of(Rows rows, int row, int sequence) {
  return row >= 0 && row < rows.count && rows.positions[row] >= 0 &&
         rows.sequences[row] == sequence;
}

DEV bool begins_sequence(Rows rows, int row) {
  return rows.positions[row] >= 0 && !is_row_of(rows, row - 1, rows.sequences[row]);
}

// Of the sequence that begins at `first`: just past its last row, or its last settled one. The
// search runs backwards, since a prompt's rows all qualify.
DEV int end_of(Rows rows, int first, bool settled) {
  int end = rows.count;
  while (end > first && !(is_row_of(rows, end - 1, rows.sequences[first]) &&
                          (!settled || rows.settled[end - 1]))) {
    end--;
  }
  return end;
}
