// Types whose codes index a codebook. The long decoders stay loops, to fit the instruction cache.
#pragma once
#include "../codebook.h"

namespace esker {

// The codebook has kEntries of kWidth weights, and is kept as kFactor * value + kBias.
template <class Type, int kEntries, int kWidth, int kBias = 0, int kFactor = 1>
struct CodebookType : Type {
  static constexpr bool kUnrolled = kWidth == 1;
  static inline Codebook codebook;

  static bool set_codebook(const int8_t* values, int entries, int width) {
    if (entries != kEntries || width != kWidth) return false;
    codebook.set(values, entries, width, kFactor, kBias);
    return true;
  }
};

// An exponent, then nibbles as in Q4_0.
struct MXFP4 : CodebookType<WeightType<39, 32, 17, CenteredRun<32, 5>>, 16, 1, 16> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Words exponent = block.read<16>(0).field(0, 8);
    Words subnormal = (exponent + 1) << 21, normal = (exponent - 1) << 23;
    Floats scale = Floats(Ints(exponent) < 2 ? subnormal : normal);
    emit(Run{codebook.singles(block.read<16>(1).nibbles()), scale});
  }
};

// Laid out as Q4_0.
struct IQ4_NL : CodebookType<WeightType<20, 32, 18, CenteredRun<32, 8>>, 16, 1, 128> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats scale = block.first_half();
    emit(Run{codebook.singles(block.read<16>(2).nibbles()), scale});
  }
};

// A float16 factor, the upper two and the lower four bits of each run's scale, and its nibbles.
struct IQ4_XS : CodebookType<WeightType<23, 256, 136, CenteredRun<32, 8>>, 16, 1, 128> {
  static constexpr bool kUnrolled = false;

  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Bytes<16> head = block.read<16>(0);
    Floats factor = head.half_at(0);
    ESKER_LOOP
    for (int run = 0; run < 8; ++run) {
      Ints scale = Ints(head.field(32 + 4 * run, 4) | head.field(16 + 2 * run, 2) << 4) - 32;
      emit(
          Run{codebook.singles(block.read<16>(8 + 16 * run).nibbles()), factor * to_floats(scale)});
    }
  }
};

// A stored scale s stands for 2s + 1 times the block's factor.
ESKER_INLINE Floats odd_scale(Words stored, Floats factor) {
  return fma(to_floats(Ints(stored)), factor + factor, factor);
}

// The IQ1 types add 1/8 to entries of -1, 0 and 1, or subtract it. Their codes count eighths, and
// their codebooks hold the sum. This is what to take from four codes where `subtracts` is 1.
ESKER_INLINE Words two_eighths(Words subtracts) { return repeat_byte(subtracts << 1, 0); }

// An index byte for each eight weights; a nibble with its upper bits under the 1/8's sign; and four
// 16-bit words, each with four 3-bit scales under a quarter of the float16 factor.
struct IQ1_M : CodebookType<WeightType<29, 256, 56, CenteredRun<16, 6>>, 2048, 8, 33, 8> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Bytes<32> lower = block.read<32>(0);
    Bytes<16> nibbles = block.read<16>(32), tail = block.read<16>(40);
    IndexPairs<16> pairs([&](int i) ESKER_INLINE_LAMBDA {
      return index_pair(lower, i) | UpperBits<3, 4>(nibbles.field(i / 2 * 16, 16)).of_pair(i % 2);
    });
    Words factor_bits = tail.field(76, 4) | tail.field(92, 4) << 4 | tail.field(108, 4) << 8 |
                        tail.field(124, 4) << 12;
    Floats factor = split_halves(factor_bits).low * 0.125f;
    ESKER_LOOP
    for (int i = 0; i < 8; ++i) {
      Words fields = nibbles.field(16 * i, 16), scales = tail.field(64 + i / 2 * 16 + i % 2 * 6, 6);
      ESKER_UNROLL
      for (int pair = 0; pair < 2; ++pair) {
        auto sums = codebook.eights<2048>(pairs.at[2 * i + pair]);
        Bytes<16> codes = sums.map([&](int k) ESKER_INLINE_LAMBDA {
          return sums.words[k] - two_eighths(fields >> (8 * pair + k / 2 * 4 + 3) & 1);
        });
        emit(Run{codes, odd_scale(scales >> 3 * pair & 7, factor)});
      }
    }
  }
};

// A float16 factor, an index byte for each eight weights, and 16 bits for each run: its indices'
// upper three bits, a 3-bit scale and the 1/8's sign.
struct IQ1_S : CodebookType<WeightType<19, 256, 50, CenteredRun<32, 5>>, 2048, 8, 17, 8> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats factor = block.first_half() * 0.125f;
    Bytes<32> lower = block.read<32>(2);
    Bytes<16> tails = block.read<16>(34);
    IndexPairs<16> pairs([&](int i) ESKER_INLINE_LAMBDA {
      return index_pair(lower, i) | UpperBits<3>(tails.field(i / 2 * 16, 16)).of_pair(i % 2);
    });
    ESKER_LOOP
    for (int run = 0; run < 8; ++run) {
      Words tail = tails.field(16 * run, 16), less = two_eighths(tail >> 15);
      Bytes<32> sums = codebook.eights<2048>(pairs.at[2 * run])
                           .followed_by(codebook.eights<2048>(pairs.at[2 * run + 1]));
      emit(Run{sums.map([&](int k) { return sums.words[k] - less; }),
               odd_scale(tail >> 12 & 7, factor)});
    }
  }
};

}  // namespace esker
