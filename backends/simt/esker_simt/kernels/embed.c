#include "dot.h"

// A block per row. With null `tokens`, row i comes from row i of the table.
KERNEL(embed, THREADS, GLOBAL const int* tokens, GLOBAL const u8* table, GLOBAL const u8* codebook,
       int groups, int row_bytes, float scale, GLOBAL float* out) {
  GLOBAL const u8* row = table + (u64)(tokens ? tokens[BID_X] : BID_X) * row_bytes;
  for (int group = TID; group < groups; group += THREADS) {
    const Weights w = unpack(row, group, codebook);
    GLOBAL float* target = out + ((u64)BID_X * groups + group) * GROUP;
    UNROLL for (int i = 0; i < GROUP; i++) target[i] = scale * weight_at(w, i);
  }
}
