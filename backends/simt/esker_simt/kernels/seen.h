// What a row attends to, and how the blocks of a launch share that out.
#pragma once
#include "common.h"

#define FEW_SPLITS 72

// Every position up to the row's own, or if `blocks` is not null only those in that list.
typedef struct {
  GLOBAL const int* blocks;
  int count;
} Seen;

// Each row has a list of `budget` + 1 blocks, the last of which may be unfinished.
DEV Seen seen_by(int row, int position, GLOBAL const int* lists, int budget) {
  Seen seen = {lists, position + 1};
  if (lists) {
    seen.blocks += (u64)row * (budget + 1);
    seen.count = least(seen.count, budget * BLOCK_TOKENS + seen.count % BLOCK_TOKENS);
  }
  return seen;
}

DEV int position_of(Seen seen, int index) {
  if (!seen.blocks) return index;
  return READ(seen.blocks + index / BLOCK_TOKENS) * BLOCK_TOKENS + index % BLOCK_TOKENS;
}

// A tile for each split, until their partial results would cost more than further splits gain.
DEV int splits_for(Seen seen, int tile, int most) {
  const int tiles = (seen.count + tile - 1) / tile;
  return least(least(tiles, most), greatest(FEW_SPLITS, tiles / 4));
}
