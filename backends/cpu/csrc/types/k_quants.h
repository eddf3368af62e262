// The K-quants: blocks of 256, whose runs have small scales under a float16 factor.
#pragma once
#include <type_traits>

#include "../runs.h"

namespace esker {

// Both round alike, since a float holds a scale's product with either the factor or the codes' sum.
template <int kBits>
using KRun = std::conditional_t<kFactorsAreFree, FactoredRun<kBits>, OffsetRun<32, kBits>>;

// The first 16 bytes of Q4_K and Q5_K: two float16 factors, and each run's 6-bit scale and minimum.
class KScales {
 public:
  ESKER_INLINE explicit KScales(const Bytes<16>& head)
      : scale_factor_(head.half_at(0)), offset_factor_(-head.half_at(2)) {
    Bytes<4> scales{head.words[1]}, minima{head.words[2]}, nibbles{head.words[3]};
    scales_ = scales.bits(0, 6).followed_by(nibbles.bits(0, 4) | scales.bits(6, 2, 4));
    minima_ = minima.bits(0, 6).followed_by(nibbles.bits(4, 4) | minima.bits(6, 2, 4));
  }

  template <int kBits>
  ESKER_INLINE KRun<kBits> run(int index, const Bytes<32>& codes) const {
    Floats offset = offset_factor_ * minima_.unsigned_at(index);
    if constexpr (kFactorsAreFree) {
      return {{codes, scale_factor_, offset}, scales_.factor_at(index)};
    } else {
      return {codes, scale_factor_ * scales_.unsigned_at(index), offset};
    }
  }

 private:
  Floats scale_factor_, offset_factor_;
  Bytes<8> scales_, minima_;
};

// After the scales, each 32 bytes hold one run in their low nibbles and the next in their high.
struct Q4_K : WeightType<12, 256, 144, KRun<4>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    KScales scales(block.read<16>(0));
    ESKER_UNROLL
    for (int run = 0; run < 8; run += 2) {
      Bytes<32> nibbles = block.read<32>(16 + 16 * run);
      emit(scales.run<4>(run, nibbles.bits(0, 4)));
      emit(scales.run<4>(run + 1, nibbles.bits(4, 4)));
    }
  }
};

// As Q4_K, with 32 bytes before the nibbles, whose bit r is the fifth bit of run r.
struct Q5_K : WeightType<13, 256, 176, KRun<5>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    KScales scales(block.read<16>(0));
    Bytes<32> fifth = block.read<32>(16);
    ESKER_UNROLL
    for (int pair = 0; pair < 4; ++pair) {
      Bytes<32> nibbles = block.read<32>(48 + 32 * pair);
      ESKER_UNROLL
      for (int run = 2 * pair; run < 2 * pair + 2; ++run)
        emit(scales.run<5>(run, nibbles.bits(run % 2 * 4, 4) | fifth.bits(run, 1, 4)));
    }
  }
};

// 128 bytes of nibbles, 64 of upper bit pairs, a signed scale for each 16 weights, and a float16
// factor. Each half of the block has its own half of the nibbles and of the pairs.
struct Q6_K : WeightType<14, 256, 210, HalvedRun> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Bytes<16> scales = block.read<16>(192);
    Floats factor = block.read<16>(194).half_at(14);
    ESKER_UNROLL
    for (int half = 0; half < 2; ++half) {
      Bytes<32> nibbles[2], pairs = block.read<32>(128 + 32 * half);
      ESKER_UNROLL
      for (int run = 0; run < 4; ++run) {
        if (run < 2) nibbles[run] = block.read<32>(64 * half + 32 * run);
        int first = 8 * half + 2 * run;
        emit(Run{nibbles[run % 2].bits(run / 2 * 4, 4) | pairs.bits(2 * run, 2, 4),
                 {scales.signed_factor_at(first), scales.signed_factor_at(first + 1)},
                 factor});
      }
    }
  }
};

// 32 bytes of third bits, 32 of bit pairs for each half of the block, a 6-bit scale for each 16
// weights, and a float16 factor. The codes are moved up to count eighths.
struct Q3_K : WeightType<11, 256, 110, HalvedRun> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Bytes<16> tail = block.read<16>(92);
    Bytes<16> scales = Bytes<16>::map([&](int i) {
      Bytes<4> low{tail.words[1 + i % 2]}, high{tail.words[3]};
      return Words(Octets((low.bits(i / 2 * 4, 4) | high.bits(2 * i, 2, 4)).words[0]) - 32);
    });
    Floats factor = block.read<16>(94).half_at(14) * 0.125f;
    Bytes<32> thirds = block.read<32>(0), pairs;
    ESKER_UNROLL
    for (int run = 0; run < 8; ++run) {
      if (run % 4 == 0) pairs = block.read<32>(32 + 8 * run);
      emit(Run{pairs.bits(run % 4 * 2, 2, 3) | thirds.bits(run, 1, 5),
               {scales.signed_factor_at(2 * run), scales.signed_factor_at(2 * run + 1)},
               factor});
    }
  }
};

// A 4-bit scale under a 4-bit minimum for each 16 weights, the bit pairs as in Q3_K, and two
// float16 factors.
struct Q2_K : WeightType<10, 256, 84, OffsetRun<16, 2>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Bytes<16> head = block.read<16>(0), tail = block.read<16>(68), pairs[2];
    Floats scale_factor = tail.half_at(12), offset_factor = -tail.half_at(14);
    ESKER_UNROLL
    for (int run = 0; run < 16; ++run) {
      if (run % 8 < 2) pairs[run % 2] = block.read<16>(16 + run / 8 * 32 + run % 2 * 16);
      emit(Run{pairs[run % 2].bits(run % 8 / 2 * 2, 2),
               scale_factor * to_floats(Ints(head.field(8 * run, 4))),
               offset_factor * to_floats(Ints(head.field(8 * run + 4, 4)))});
    }
  }
};

}  // namespace esker
