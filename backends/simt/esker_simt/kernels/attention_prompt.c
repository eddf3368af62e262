// Attention for a prompt: 64 queries of KV head BID_Y meet a page at a time, with a running
// softmax. A thread sums every sixteenth quad of the values, for the four queries that it scored.
#define BLOCKS_AT_ONCE (HEAD > 128 || WARP == 16 ? 1 : 2)
#include "prompt_queries.h"
#include "score_tile.h"

#define OWN_QUADS ((QUADS + 15) / 16)

// Takes queries `first_query` onwards, of `query_count` in all.
KERNEL(attend_prompt, THREADS, GLOBAL const float* queries, GLOBAL const int* positions,
       GLOBAL const int* sequences, GLOBAL const u64* table, int offset, int heads, int sharing,
       float scale, int first_query, int query_count, GLOBAL float* out) {
  SHARED(Floats, staged, STAGED_QUADS);  // then the weights, as [key][17 quads of queries]
  const Pages pages = {table, sequences[0], offset, heads};
  const int first = first_query + BID_X * TILE, own = first + 4 * (TID / 16), start = positions[0];
  const int length = start + least(first + TILE - 1, query_count - 1) / sharing + 1;
  GLOBAL const float* query =
      queries + query_start(least(first + TID / 4, query_count - 1), heads, sharing);

  float largest[4], total[4];
  Floats sums[4][OWN_QUADS];
  UNROLL for (int i = 0; i < 4; i++) {
    largest[i] = -INF;
    total[i] = 0.0f;
    UNROLL for (int q = 0; q < OWN_QUADS; q++) sums[i][q] = splat(0.0f);
  }

  for (int page = 0; page < length; page += TILE) {
    const Place place = place_of(pages, page);
    const int count = least(TILE, length - page);
    float scores[4][4];
    score_tile(query, key_at(place + least(TID / 4, count - 1), heads, BID_Y), staged, scores);

    Floats weights[4];
    UNROLL for (int i = 0; i < 4; i++) {
      const int last = start + (own + i) / sharing - page;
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
      UNROLL for (int q = 0; q < OWN_QUADS; q++) { sums[i][q] = scaled(rescale, sums[i][q]); }
    }
    SYNC();
    UNROLL for (int j = 0; j < 4; j++) staged[(TID % 16 + 16 * j) * 17 + TID / 16] = weights[j];
    SYNC();

    const Vector values = value_at(place, heads, BID_Y);
    UNROLL_BY(4) for (int token = 0; token < count; token++) {
      const Floats weight = staged[token * 17 + TID / 16];
      UNROLL for (int q = 0; q < OWN_QUADS; q++) {
        const Floats value = read_quad(values, token * QUADS + least(16 * q + TID % 16, QUADS - 1));
        UNROLL for (int i = 0; i < 4; i++) sums[i][q] = add_scaled(sums[i][q], weight.v[i], value);
      }
    }
  }

  UNROLL for (int i = 0; i < 4; i++) {
    const float inverse = 1.0f / lane_sum(total[i], 16);
    UNROLL for (int q = 0; q < OWN_QUADS; q++) {
      const int column = 4 * (16 * q + TID % 16);
      if (own + i >= query_count || column >= HEAD) continue;
      const Floats result = scaled(inverse, sums[i][q]);
      store4(out + query_start(own + i, heads, sharing) + column, result);
    }
  }
}
