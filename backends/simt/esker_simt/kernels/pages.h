// Finds keys and values in their pages. -DHEAD is the size of a head.
#pragma once
#include "common.h"

typedef struct {
  GLOBAL const u64* table;
  int sequence, offset, heads;
} Pages;

// A head's key at a position, with the rest of its page after it. The values lie `values_after`.
DEV GLOBAL u16* key_at(Pages pages, int head, int position) {
  const u64 page = pages.table[position / PAGE_TOKENS * MAX_SEQUENCES + pages.sequence];
  return (GLOBAL u16*)(page + pages.offset) + (head * PAGE_TOKENS + position % PAGE_TOKENS) * HEAD;
}

DEV int values_after(Pages pages) { return pages.heads * PAGE_TOKENS * HEAD; }

#ifdef SHARING
// Where a prompt's query lies. Those of KV head BID_Y are numbered by row, then by head.
DEV u64 query_start(int query, int heads) {
  return (((u64)(query / SHARING) * heads + BID_Y) * SHARING + query % SHARING) * HEAD;
}
#endif
