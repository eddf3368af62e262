// Activations as they meet weights.
#pragma once
#include <algorithm>

#include "vector_math.h"

namespace esker {

// What weight types need of their inputs, as a set of bits. The last two include kBlocks.
enum class Form { kFloats = 0, kBlocks = 1, kDigits = 3, kInterleaved = 5 };

constexpr Form operator|(Form a, Form b) { return Form(int(a) | int(b)); }
constexpr bool includes(Form all, Form part) { return (all | part) == all; }

// Form::kInterleaved transposes each 16 codes as 4 x 4, which is how 2-bit weights come unpacked.
constexpr int interleaved(int index) { return index / 16 * 16 + index % 4 * 4 + index / 4 % 4; }

struct Int8Block {
  static constexpr int kLength = 32, kCenter = 32;

  int8_t codes[kLength];
  float scale;
  float sum, half_sums[2];  // of the codes, for the weights' offsets
  uint32_t centering[2];    // for each half, a lane of its PartialDot with codes of -kCenter
};

// A block's codes as 16 * high + low, for weights so wide that whole codes overflow a PartialDot.
struct alignas(64) Digits {
  static constexpr int kLargest = 8;

  int8_t low[Int8Block::kLength], high[Int8Block::kLength];
};

constexpr Form form_for(int largest_code) {
  return 2 * 127 * largest_code <= kPartialLimit ? Form::kBlocks : Form::kDigits;
}

// A row of activations.
struct Input {
  const float* floats;
  const Int8Block* blocks;
  const Digits* digits;
  const Int8Block* interleaved;

  const Int8Block* blocks_in(Form form) const {
    return form == Form::kInterleaved ? interleaved : blocks;
  }

  // What is left after `count` groups of kColumns.
  template <int kColumns>
  Input after(int64_t count) const {
    int64_t skipped = count * (kColumns / Int8Block::kLength);
    return {floats + count * kColumns, blocks + skipped, digits + skipped, interleaved + skipped};
  }
};

// Of a block. Compared as integers, NaN is the largest rather than one that a maximum drops.
ESKER_INLINE float largest_magnitude(const float* x) {
  int32_t bits = 0;
  for (int i = 0; i < Int8Block::kLength; ++i)
    bits = std::max(bits, load<int32_t>(x + i) & 0x7FFFFFFF);
  return load<float>(&bits);
}

ESKER_INLINE void quantize(const float* __restrict x, Int8Block& __restrict block) {
  float largest = largest_magnitude(x);
  float inverse = largest > 1e-30f ? 127 / largest : 0;

  Floats sums[2] = {};
  float rounded[Int8Block::kLength];
  for (int i = 0; i < Int8Block::kLength; i += kLanes) {
    Floats values = load(x + i) * inverse + kRounder;
    store(rounded + i, values);
    sums[i / 16] += values - kRounder;
  }
  for (int i = 0; i < Int8Block::kLength; ++i) block.codes[i] = int8_t(load<int32_t>(rounded + i));

  block.scale = largest < kInfinity ? largest / 127 : kNaN;
  ESKER_UNROLL
  for (int half = 0; half < 2; ++half) {
    Quad quad = fold_quads(sums[half], [](Quad a, Quad b) { return a + b; });
    int first = quad[0] + quad[1], last = quad[2] + quad[3];
    block.half_sums[half] = first + last;
    block.centering[half] = partial_lane(-Int8Block::kCenter * first, -Int8Block::kCenter * last);
  }
  block.sum = block.half_sums[0] + block.half_sums[1];
}

ESKER_INLINE void split(const Int8Block& __restrict block, Digits& __restrict digits) {
  for (int i = 0; i < Int8Block::kLength; ++i) {
    digits.high[i] = (block.codes[i] + 8) >> 4;
    digits.low[i] = block.codes[i] - 16 * digits.high[i];
  }
}

ESKER_INLINE void interleave(const Int8Block& __restrict block, Int8Block& __restrict out) {
  out = block;
  using Codes = int8_t __attribute__((vector_size(16)));
  for (size_t first = 0; first < sizeof block.codes; first += sizeof(Codes)) {
    Codes c = load<Codes>(block.codes + first);
    store(out.codes + first, Codes{c[0], c[4], c[8], c[12], c[1], c[5], c[9], c[13],  //
                                   c[2], c[6], c[10], c[14], c[3], c[7], c[11], c[15]});
  }
}

}  // namespace esker
