// Attention for a prompt: 64 queries of one KV head meet a page at a time, with a running softmax.
// Query q is head q % SHARING of row q / SHARING. A thread has queries 4 * (TID / 16) + i, scores
// keys TID % 16 + 16 j, and sums every sixteenth quad of the values.
#include "pages.h"

#define TILE PAGE_TOKENS
#define STRIDE 9  // quads per staged row: eight, and one that keeps rows on different banks
#define OWN_QUADS ((HEAD / 4 + 15) / 16)

// `query` and `key` are the rows that this thread helps to stage, 32 columns at a time.
DEV void score_page(GLOBAL const float* query, GLOBAL const u16* key, LOCAL Floats* staged,
                    float scores[4][4]) {
  LOCAL Floats* queries = staged;
  LOCAL Floats* keys = staged + TILE * STRIDE;
  UNROLL for (int i = 0; i < 16; i++) scores[i / 4][i % 4] = 0.0f;
  for (int column = 8 * (TID % 4); column < HEAD; column += 32) {
    const Words bits = read_words(key + column);
    const Floats low = load4(query + column), high = load4(query + column + 4);
    const int at = TID / 4 * STRIDE + 2 * (TID % 4);
    SYNC();
    queries[at] = low;
    queries[at + 1] = high;
    keys[at] = from_halves(bits.v[0], bits.v[1]);
    keys[at + 1] = from_halves(bits.v[2], bits.v[3]);
    SYNC();
    UNROLL_BY(2) for (int quad = 0; quad < 8; quad++) {
      UNROLL for (int j = 0; j < 4; j++) {
        const Floats k = keys[(TID % 16 + 16 * j) * STRIDE + quad];
        UNROLL for (int i = 0; i < 4; i++) {
          scores[i][j] = dot4(queries[(4 * (TID / 16) + i) * STRIDE + quad], k, scores[i][j]);
        }
      }
    }
  }
}

// Takes queries `first_query` onwards, of `query_count` in all.
KERNEL(attend_prompt, THREADS, GLOBAL const float* queries, GLOBAL const int* positions,
       GLOBAL const int* sequences, GLOBAL const u64* table, int offset, int heads, float scale,
       int first_query, int query_count, GLOBAL float* out) {
  SHARED(Floats, staged, 2 * TILE * STRIDE);  // then the weights, as [key][17 quads of queries]
  const Pages pages = {table, sequences[0], offset, heads};
  const int first = first_query + BID_X * TILE, own = first + 4 * (TID / 16), start = positions[0];
  const int length = start + least(first + TILE - 1, query_count - 1) / SHARING + 1;
  GLOBAL const float* query = queries + query_start(least(first + TID / 4, query_count - 1), heads);

  float largest[4], total[4];
  Floats sums[4][OWN_QUADS];
  UNROLL for (int i = 0; i < 4; i++) {
    largest[i] = -INF;
    total[i] = 0.0f;
    UNROLL for (int q = 0; q < OWN_QUADS; q++) sums[i][q] = splat(0.0f);
  }

  for (int page = 0; page < length; page += TILE) {
    GLOBAL const u16* keys = key_at(pages, BID_Y, page);
    const int count = least(TILE, length - page);
    float scores[4][4];
    score_page(query, keys + least(TID / 4, count - 1) * HEAD, staged, scores);

    Floats weights[4];
    UNROLL for (int i = 0; i < 4; i++) {
      const int last = start + (own + i) / SHARING - page;
      float top = largest[i];
      UNROLL for (int j = 0; j < 4; j++) {
        scores[i][j] = TID % 16 + 16 * j <= last ? scale * scores[i][j] : -INF;
        top = FMAX(top, scores[i][j]);
      }
      top = lane_max(top, 16);
      const float rescale = EXP(largest[i] - top);
      largest[i] = top;
      total[i] *= rescale;
      UNROLL for (int j = 0; j < 4; j++) total[i] += weights[j].v[i] = EXP(scores[i][j] - top);
      UNROLL for (int q = 0; q < OWN_QUADS; q++) {
        sums[i][q] = add_scaled(splat(0.0f), rescale, sums[i][q]);
      }
    }
    SYNC();
    UNROLL for (int j = 0; j < 4; j++) staged[(TID % 16 + 16 * j) * 17 + TID / 16] = weights[j];
    SYNC();

    GLOBAL const u64* values = (GLOBAL const u64*)(keys + values_after(pages));
    UNROLL_BY(4) for (int token = 0; token < count; token++) {
      const Floats weight = staged[token * 17 + TID / 16];
      UNROLL for (int q = 0; q < OWN_QUADS; q++) {
        const u64 bits = READ(values + token * (HEAD / 4) + least(16 * q + TID % 16, HEAD / 4 - 1));
        const Floats value = from_halves((u32)bits, (u32)(bits >> 32));
        UNROLL for (int i = 0; i < 4; i++) sums[i][q] = add_scaled(sums[i][q], weight.v[i], value);
      }
    }
  }

  UNROLL for (int i = 0; i < 4; i++) {
    const float inverse = 1.0f / lane_sum(total[i], 16);
    UNROLL for (int q = 0; q < OWN_QUADS; q++) {
      const int column = 4 * (16 * q + TID % 16);
      if (own + i >= query_count || column >= HEAD) continue;
      const Floats result = add_scaled(splat(0.0f), inverse, sums[i][q]);
      store4(out + query_start(own + i, heads) + column, result);
    }
  }
}
