// For types whose codebook holds magnitudes, none of them zero, with the signs stored apart.
#pragma once
#include "types/block.h"

// Negates byte i where bit i of `signs` is set.
DEV u32 with_signs(u32 magnitudes, u32 signs) {
  const u32 negative = spread_bits(signs);
  return (magnitudes ^ 255 * negative) + negative;
}

// Seven signs are stored of each eight, and the last makes the count of minuses even. Such runs
// start at the set bits of `starts`. Each is replaced by its last four signs.
DEV u32 last_four_signs(u32 runs, u32 starts) {
  const u32 of_two = runs ^ runs >> 1;
  const u32 of_seven = of_two ^ of_two >> 2 ^ of_two >> 4 ^ runs >> 6;
  return (runs >> 4 & 7 * starts) | (of_seven & starts) << 3;
}

// Four runs of signs fill 28 bits.
DEV void apply_runs_of_signs(u32 runs, u32* q) {
  const u32 last = last_four_signs(runs, 0x00204081u);
  UNROLL for (int i = 0; i < 8; i++) q[i] = with_signs(q[i], (i % 2 ? last : runs) >> 7 * (i / 2));
}

// The lowest four bits, s, stand for 2 s + 1.
DEV float odd_scale(u32 bits) { return (float)(2 * (bits & 15) + 1); }
