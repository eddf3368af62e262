// Q2_0 times one input. With so few bytes to a weight, arithmetic sets the pace and not memory, so
// it has a loop of its own. The results are those of tile.h, to the last bit.
#pragma once
#include <utility>

#include "types/linear.h"

namespace esker {

ESKER_INLINE Bytes<16> read_pairs(Blocks blocks) {
  blocks.advance<sizeof(Half)>();  // or GCC keeps a second offset for each lane
  return blocks.read<16>(0);
}

// A nibble's upper pair of bits stays where it is, and the sum of those is shifted instead.
ESKER_INLINE Floats add_run(const Bytes<16>& pairs, Floats scale, const Int8Block* x, int run,
                            Floats sum) {
  PartialDot dots[2] = {};
  ESKER_UNROLL
  for (int i = 0; i < 8; ++i) {
    Words nibbles = pairs.words[2 * run + i / 4] >> i / 2 % 2 * 4;
    Words codes = nibbles & (i % 2 ? 0x0C0C0C0C : 0x03030303);
    dots[i % 2] = add_products(dots[i % 2], codes, Words{} + load<uint32_t>(x[run].codes + 4 * i));
    hold_in_register(dots[i % 2]);
  }
  Ints dot = total(dots[0] + (dots[1] >> 2), PartialDot(Words{} + kPartialOnes));
  return fma(scale * (to_floats(dot) - x[run].sum), splat(x[run].scale), sum);
}

// Each block is read while the one before it is multiplied, which hides its transposition.
ESKER_NOINLINE inline void stream_two_bits(Blocks blocks, int row_blocks, int steps,
                                           const Int8Block* interleaved, Floats* out) {
  Blocks lanes = blocks;
  Bytes<16> pairs = read_pairs(lanes);
  Floats scale = lanes.first_half(), sum = {};
  const Int8Block *x = interleaved, *end = x + Q2_0::kRuns * row_blocks;
  for (int left = steps * row_blocks - 1; left > 0; --left) {
    lanes.advance<Q2_0::kBytes>();
    if (lanes.enters_line(Q2_0::kBytes)) {
      ESKER_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) lanes.prefetch(lane, 0);
    }
    sum = add_run(pairs, scale, x, 0, sum);
    Bytes<16> next = read_pairs(lanes);
    sum = add_run(pairs, scale, x, 1, sum);
    pairs = next;
    scale = lanes.first_half();
    if ((x += Q2_0::kRuns) < end) continue;
    *out++ = std::exchange(sum, Floats{});
    x = interleaved;
  }
  *out = add_run(pairs, scale, x, 1, add_run(pairs, scale, x, 0, sum));
}

}  // namespace esker
