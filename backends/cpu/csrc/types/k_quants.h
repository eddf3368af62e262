// The K-quants: blocks of 256, whose runs have small scales under a float16 factor.
#pragma once
#include "../runs.h"

namespace esker {

// The first 16 bytes of Q4_K and Q5_K: two float16 factors, and each run's 6-bit scale and minimum.
class KScales {
 public:
  ESKER_INLINE explicit KScales(const Bytes<16>& head)
      : scale_factor_(head.half_at(0)), offset_factor_(-head.half_at(2)) {
    Bytes<4> scales{head.words[1]}, minima{head.words[2]}, nibbles{head.words[3]};
    scales_ = scales.bits(0, 6).followed_by(nibbles.bits(0, 4) | scales.bits(6, 2, 4));
    minima_ = minima.bits(0, 6).followed_by(nibbles.bits(4, 4) | minima.bits(6, 2, 4));
  }

  ESKER_INLINE Floats scale(int run) const { return scale_factor_ * scales_.unsigned_at(run); }
  ESKER_INLINE Floats offset(int run) const { return offset_factor_ * minima_.unsigned_at(run); }

 private:
  Floats scale_factor_, offset_factor_;
  Bytes<8> scales_, minima_;
};

// After the scales, each 32 bytes hold one run in their low nibbles and the next in their high.
struct Q4_K : WeightType<12, 256, 144, OffsetRun<32, 4>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    KScales scales(block.read<16>(0));
    ESKER_UNROLL
    for (int run = 0; run < 8; run += 2) {
      Bytes<32> nibbles = block.read<32>(16 + 16 * run);
      emit(Run{nibbles.bits(0, 4), scales.scale(run), scales.offset(run)});
      emit(Run{nibbles.bits(4, 4), scales.scale(run + 1), scales.offset(run + 1)});
    }
  }
};

// As Q4_K, with 32 bytes before the nibbles, whose bit r is the fifth bit of run r.
struct Q5_K : WeightType<13, 256, 176, OffsetRun<32, 5>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    KScales scales(block.read<16>(0));
    Bytes<32> fifth = block.read<32>(16);
    ESKER_UNROLL
    for (int pair = 0; pair < 4; ++pair) {
      Bytes<32> nibbles = block.read<32>(48 + 32 * pair);
      ESKER_UNROLL
      for (int run = 2 * pair; run < 2 * pair + 2; ++run)
        emit(Run{nibbles.bits(run % 2 * 4, 4) | fifth.bits(run, 1, 4), scales.scale(run),
                 scales.offset(run)});
    }
  }
};

// 128 bytes of nibbles, 64 of upper bit pairs, a signed scale for each 16 weights, and a float16
// factor. Each half of the block has its own half of the nibbles and of the pairs.
struct Q6_K : WeightType<14, 256, 210, CenteredRun<16, 6>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Bytes<16> scales = block.read<16>(192);
    Floats factor = block.read<16>(194).half_at(14);
    ESKER_UNROLL
    for (int half = 0; half < 2; ++half) {
      Bytes<16> nibbles[4], pairs[2];
      ESKER_UNROLL
      for (int run = 0; run < 8; ++run) {
        if (run < 4) nibbles[run] = block.read<16>(64 * half + 16 * run);
        if (run < 2) pairs[run] = block.read<16>(128 + 32 * half + 16 * run);
        Bytes<16> codes =
            nibbles[run % 4].bits(run / 4 * 4, 4) | pairs[run % 2].bits(run / 2 * 2, 2, 4);
        emit(Run{codes, factor * scales.signed_at(8 * half + run)});
      }
    }
  }
};

// Q2_K and Q3_K have 32 bytes for each half of a block, whose bit pairs j are its runs 2j and 2j+1.
// Calls use(run, its two low bits).
template <class Use>
ESKER_INLINE void for_bit_pairs(const Blocks& block, int offset, Use use) {
  ESKER_UNROLL
  for (int half = 0; half < 2; ++half) {
    Bytes<16> pairs[2];
    ESKER_UNROLL
    for (int run = 0; run < 8; ++run) {
      if (run < 2) pairs[run] = block.read<16>(offset + 32 * half + 16 * run);
      use(8 * half + run, pairs[run % 2].bits(run / 2 * 2, 2));
    }
  }
}

// 32 bytes of third bits, the bit pairs, a 6-bit scale for each 16 weights, and a float16 factor.
struct Q3_K : WeightType<11, 256, 110, CenteredRun<16, 3>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Bytes<16> thirds[2] = {block.read<16>(0), block.read<16>(16)}, tail = block.read<16>(92);
    Bytes<16> scales = Bytes<16>::map([&](int i) {
      Bytes<4> low{tail.words[1 + i % 2]}, high{tail.words[3]};
      return (low.bits(i / 2 * 4, 4) | high.bits(2 * i, 2, 4)).words[0];
    });
    Floats factor = block.read<16>(94).half_at(14);
    for_bit_pairs(block, 32, [&](int run, const Bytes<16>& low) ESKER_INLINE_LAMBDA {
      emit(Run{low | thirds[run % 2].bits(run / 2, 1, 2), factor * (scales.unsigned_at(run) - 32)});
    });
  }
};

// A 4-bit scale under a 4-bit minimum for each 16 weights, the bit pairs, and two float16 factors.
struct Q2_K : WeightType<10, 256, 84, OffsetRun<16, 2>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Bytes<16> head = block.read<16>(0), tail = block.read<16>(68);
    Floats scale_factor = tail.half_at(12), offset_factor = -tail.half_at(14);
    for_bit_pairs(block, 16, [&](int run, const Bytes<16>& codes) ESKER_INLINE_LAMBDA {
      emit(Run{codes, scale_factor * to_floats(Ints(head.field(8 * run, 4))),
               offset_factor * to_floats(Ints(head.field(8 * run + 4, 4)))});
    });
  }
};

}  // namespace esker
