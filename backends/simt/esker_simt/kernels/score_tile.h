// 64 queries times 64 keys. A thread gets queries 4 * (TID / 16) + i and keys TID % 16 + 16 j.
#pragma once
#include "pages.h"

#define TILE 64
#define STRIDE 9  // quads per staged row: eight, and one that keeps rows on different banks
#define STAGED_QUADS (2 * TILE * STRIDE)

// `query` and `key` are number TID / 4 of each, which this thread helps to stage, 32 columns at a
// time.
DEV void score_tile(GLOBAL const float* query, Vector key, LOCAL Floats* staged,
                    float scores[4][4]) {
  LOCAL Floats* queries = staged;
  LOCAL Floats* keys = staged + TILE * STRIDE;
  UNROLL for (int i = 0; i < 16; i++) scores[i / 4][i % 4] = 0.0f;
  UNROLL_BY(1) for (int column = 8 * (TID % 4); column < HEAD; column += 32) {
    const Words bits = read_octet(key, column / 8);
    const Floats low = load4(query + column), high = load4(query + column + 4);
    const int at = TID / 4 * STRIDE + 2 * (TID % 4);
    SYNC();
    queries[at] = low;
    queries[at + 1] = high;
    keys[at] = from_halves(bits.v[0], bits.v[1]);
    keys[at + 1] = from_halves(bits.v[2], bits.v[3]);
    SYNC();
    UNROLL_BY(1) for (int quad = 0; quad < 8; quad++) {
      UNROLL for (int j = 0; j < 4; j++) {
        const Floats k = keys[(TID % 16 + 16 * j) * STRIDE + quad];
        UNROLL for (int i = 0; i < 4; i++) {
          scores[i][j] = dot4(queries[(4 * (TID / 16) + i) * STRIDE + quad], k, scores[i][j]);
        }
      }
    }
  }
}
