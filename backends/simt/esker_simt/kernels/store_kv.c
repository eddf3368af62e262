#include "pages.h"

// The whole block calls this together, each thread with its four values.
DEV void store_quad(Vector vector, int quad, Floats values, bool live) {
  if (vector.bits == 16) {
    u64 halves = 0;
    UNROLL for (int i = 0; i < 4; i++) halves |= (u64)to_half(values.v[i]) << 16 * i;
    if (live) ((GLOBAL u64*)vector.codes)[quad] = halves;
    return;
  }
  float largest = 0.0f;  // infinite after a NaN, which a maximum would drop
  UNROLL for (int i = 0; i < 4; i++) {
    largest = FMAX(largest, values.v[i] == values.v[i] ? FABS(values.v[i]) : INF);
  }
  const u16 scale_bits = to_half(lane_max(largest, 8) / (vector.bits == 8 ? 127.0f : 8.0f));
  const float scale = from_half(scale_bits);
  u32 codes = 0;
  UNROLL for (int i = 0; i < 4; i++) {
    const float ratio = scale > 0.0f ? values.v[i] / scale : 0.0f, nearest = RINT(ratio);
    const float below = nearest > ratio ? nearest - 1.0f : nearest;
    const float code = vector.bits == 8 ? FMIN(FMAX(nearest, -127.0f), 127.0f)
                                        : FMIN(FMAX(below + 8.0f, 0.0f), 15.0f);
    codes |= ((u32)(int)code & 255u) << vector.bits * i;
  }
  if (!live) return;
  if (vector.bits == 8) ((GLOBAL u32*)vector.codes)[quad] = codes;
  if (vector.bits == 4) ((GLOBAL u16*)vector.codes)[quad] = (u16)codes;
  if (quad % 8 == 0) vector.scales[quad / 8] = scale_bits;
}

// A block per row.
KERNEL(store_kv, THREADS, GLOBAL const float* keys, GLOBAL const float* values,
       GLOBAL const int* positions, GLOBAL const int* sequences, GLOBAL const u64* table,
       int offset, int heads) {
  if (positions[BID_X] < 0) return;
  const Pages pages = {table, sequences[BID_X], offset, heads};
  const Place place = place_of(pages, positions[BID_X]);
  for (int turn = 0; turn < heads * QUADS; turn += THREADS) {
    const int quad = least(turn + TID, heads * QUADS - 1), head = quad / QUADS;
    const u64 at = (u64)BID_X * heads * HEAD + 4 * quad;
    const bool live = quad == turn + TID;
    store_quad(key_at(place, heads, head), quad % QUADS, load4(keys + at), live);
    store_quad(value_at(place, heads, head), quad % QUADS, load4(values + at), live);
  }
}
