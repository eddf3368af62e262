#include "pages.h"

// A block per row.
KERNEL(store_kv, THREADS, GLOBAL const float* keys, GLOBAL const float* values,
       GLOBAL const int* positions, GLOBAL const int* sequences, GLOBAL const u64* table,
       int offset, int heads) {
  if (positions[BID_X] < 0) return;
  const Pages pages = {table, sequences[BID_X], offset, heads};
  for (int i = TID; i < heads * HEAD; i += THREADS) {
    GLOBAL u16* key = key_at(pages, i / HEAD, positions[BID_X]) + i % HEAD;
    key[0] = to_half(keys[(u64)BID_X * heads * HEAD + i]);
    key[values_after(pages)] = to_half(values[(u64)BID_X * heads * HEAD + i]);
  }
}
