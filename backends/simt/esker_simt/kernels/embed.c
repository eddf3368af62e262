#include "dot.h"

// A block per row.
KERNEL(embed, THREADS, GLOBAL const int* tokens, GLOBAL const u8* table, GLOBAL float* out,
       int width, int row_bytes, float scale) {
  GLOBAL const u8* row = table + (u64)tokens[BID_X] * row_bytes;
  for (int group = TID; group < width / GROUP; group += THREADS) {
    const Weights w = UNPACK(TYPE, row, group);
    GLOBAL float* target = out + (u64)BID_X * width + group * GROUP;
    UNROLL for (int i = 0; i < GROUP; i++) target[i] = scale * weight_at(w, i);
  }
}
