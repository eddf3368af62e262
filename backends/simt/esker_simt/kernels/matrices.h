// Up to three matrices of one type share a launch. Each takes whole blocks along BID_X.
#pragma once
#include "common.h"

typedef struct {
  GLOBAL const u8* start;
  GLOBAL float* out;
  int n;      // its rows, which are the columns of `out`
  int first;  // of those, the block's first
} Matrix;

// A block takes `per_block` rows.
DEV Matrix matrix_of_block(int per_block, GLOBAL const u8* matrix, GLOBAL float* out, int n,
                           GLOBAL const u8* matrix2, GLOBAL float* out2, int n2,
                           GLOBAL const u8* matrix3, GLOBAL float* out3, int n3) {
  Matrix own = {matrix, out, n, BID_X * per_block};
  if (own.first >= own.n) {
    own.first -= (own.n + per_block - 1) / per_block * per_block;
    own.start = matrix2, own.out = out2, own.n = n2;
  }
  if (own.first >= own.n) {
    own.first -= (own.n + per_block - 1) / per_block * per_block;
    own.start = matrix3, own.out = out3, own.n = n3;
  }
  return own;
}

// A prompt's product with few tiles is cut along its sums, into slices of `slice_groups`. Each has
// its own run of BID_Y and its own `rows` of the result, which `add_slices` then adds up.
typedef struct {
  int first_row, first_result;  // of the tile, in the input and in the result
  int begin, end;               // its groups
} Slice;

DEV Slice slice_of_block(int tile, int rows, int groups, int slice_groups) {
  const int tiles = (rows + tile - 1) / tile, index = BID_Y / tiles, row = BID_Y % tiles * tile;
  const int begin = index * slice_groups;
  const Slice own = {row, index * rows + row, begin, least(begin + slice_groups, groups)};
  return own;
}
