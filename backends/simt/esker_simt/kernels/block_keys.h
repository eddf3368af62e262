// The indexer's keys, one of HEAD float16 for each block of positions.
#pragma once
#define KEY_BITS 16
#define VALUE_BITS 16
#include "pages.h"

DEV Vector block_key(Pages pages, int block) {
  const Place place = place_of(pages, block * BLOCK_TOKENS), within = place % PAGE_TOKENS;
  return key_at(place - within + within / BLOCK_TOKENS, 1, 0);
}

DEV int complete_blocks(int position) { return (position + 1) / BLOCK_TOKENS; }
