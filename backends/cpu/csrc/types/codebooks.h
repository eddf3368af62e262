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

// Bytes 2 * pair and 2 * pair + 1, as two 16-bit indices.
template <int kCount>
ESKER_INLINE Words index_pair(const Bytes<kCount>& bytes, int pair) {
  return pick_bytes(bytes.words[pair / 2], 0x00010000 + pair % 2 * 0x00020002) & 0x00FF00FF;
}

// The bits above the eighth of some indices: kWidth for each, kStride apart.
template <int kWidth, int kStride = kWidth>
class UpperBits {
 public:
  ESKER_INLINE explicit UpperBits(Words fields) : both_(fields | fields >> kStride << 16) {}

  // To be joined with an index_pair.
  ESKER_INLINE Words of_pair(int pair) const {
    return both_ << (8 - 2 * kStride * pair) & ((1u << kWidth) - 1) * 0x01000100;
  }

 private:
  Words both_;
};

// Codes for `sizes`, whose signs are the bits of `signs` from byte `first` on.
template <int kZero, int kCount>
ESKER_INLINE Bytes<kCount> with_signs(const Bytes<kCount>& sizes, Words signs, int first) {
  return sizes.map([&](int i) ESKER_INLINE_LAMBDA {
    uint32_t bits = i % 2 ? 0x80402010 : 0x08040201;
    return around(kZero, sizes.words[i], repeat_byte(signs, first + i / 2), bits);
  });
}

// Each byte has seven signs. The eighth makes their number even.
ESKER_INLINE Words with_parity(Words sevens) {
  Words parity = sevens ^ sevens << 4;
  parity ^= parity << 2;
  return sevens | ((parity ^ parity << 1) & 0x80808080);
}

// Four groups of seven signs, from a word's low 28 bits.
ESKER_INLINE Words packed_signs(Words word) {
  Words halves = (word & 0x3FFF) | (word << 2 & 0x3FFF0000);
  return with_parity((halves & 0x007F007F) | (halves << 1 & 0x7F007F00));
}

// A stored scale s stands for 2s + 1 times the block's factor.
ESKER_INLINE Floats odd_scale(Words stored, Floats factor) {
  return fma(to_floats(Ints(stored)), factor + factor, factor);
}

// A float16 factor, an index byte for each four weights, the indices' ninth bits, a sign for each
// weight, and a 4-bit scale for each run.
struct IQ3_S : CodebookType<WeightType<21, 256, 110, CenteredRun<32, 5>>, 512, 4> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats factor = block.first_half();
    Bytes<64> lower = block.read<64>(2);
    Bytes<16> ninths = block.read<16>(66);
    IndexPairs<32> pairs([&](int i) ESKER_INLINE_LAMBDA {
      return index_pair(lower, i) | UpperBits<1>(ninths.field(i / 4 * 8, 8)).of_pair(i % 4);
    });
    Bytes<32> signs = block.read<32>(74);
    Words scales = block.read<16>(94).words[3];
    ESKER_LOOP
    for (int run = 0; run < 8; ++run, scales >>= 4) {
      auto eight = [&](int i) ESKER_INLINE_LAMBDA {
        return with_signs<16>(codebook.fours<512>(pairs.at[4 * run + i]), signs.words[run], i);
      };
      emit(Run{joined(eight), odd_scale(scales & 15, factor)});
    }
  }
};

// A float16 factor, an index byte for each four weights, and each run's signs under its scale.
struct IQ3_XXS : CodebookType<WeightType<18, 256, 98, CenteredRun<32, 7>>, 256, 4> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats factor = block.first_half() * 0.25f;
    Bytes<64> indices = block.read<64>(2);
    IndexPairs<32> pairs([&](int i) ESKER_INLINE_LAMBDA { return index_pair(indices, i); });
    Bytes<32> tails = block.read<32>(66);
    ESKER_LOOP
    for (int run = 0; run < 8; ++run) {
      Words signs = packed_signs(tails.words[run]);
      auto eight = [&](int i) ESKER_INLINE_LAMBDA {
        return with_signs<64>(codebook.fours<256>(pairs.at[4 * run + i]), signs, i);
      };
      emit(Run{joined(eight), odd_scale(tails.words[run] >> 28, factor)});
    }
  }
};

// A float16 factor, an index byte for each eight weights, a sign for each weight, the indices'
// upper two bits, and a 4-bit scale for each run.
struct IQ2_S : CodebookType<WeightType<22, 256, 82, CenteredRun<16, 7>>, 1024, 8> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats factor = block.first_half() * 0.125f;
    Bytes<32> lower = block.read<32>(2);
    Bytes<16> tail = block.read<16>(66);
    IndexPairs<16> pairs([&](int i) ESKER_INLINE_LAMBDA {
      return index_pair(lower, i) | UpperBits<2>(tail.field(i / 2 * 8, 8)).of_pair(i % 2);
    });
    Bytes<32> signs = block.read<32>(34);
    ESKER_LOOP
    for (int i = 0; i < 8; ++i) {
      Words scales = tail.field(64 + 8 * i, 8);
      ESKER_UNROLL
      for (int pair = 0; pair < 2; ++pair) {
        auto sizes = codebook.eights<1024>(pairs.at[2 * i + pair]);
        emit(Run{with_signs<64>(sizes, signs.words[i], 2 * pair),
                 odd_scale(pair ? scales >> 4 : scales & 15, factor)});
      }
    }
  }
};

// A float16 factor, a 9-bit index under seven signs for each eight weights, and 4-bit scales.
struct IQ2_XS : CodebookType<WeightType<17, 256, 74, CenteredRun<16, 7>>, 512, 8> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats factor = block.first_half() * 0.125f;
    Bytes<64> groups = block.read<64>(2);
    IndexPairs<16> pairs([&](int i) ESKER_INLINE_LAMBDA { return groups.words[i] & 0x01FF01FF; });
    Bytes<16> tail = block.read<16>(58);
    ESKER_LOOP
    for (int i = 0; i < 8; ++i) {
      Words signs =
          with_parity((pick_bytes(groups.words[2 * i], 0x00000301) >> 1 & 0x00007F7F) |
                      (pick_bytes(groups.words[2 * i + 1], 0x03010000) >> 1 & 0x7F7F0000));
      Words scales = tail.field(64 + 8 * i, 8);
      ESKER_UNROLL
      for (int pair = 0; pair < 2; ++pair)
        emit(Run{with_signs<64>(codebook.eights<512>(pairs.at[2 * i + pair]), signs, 2 * pair),
                 odd_scale(pair ? scales >> 4 : scales & 15, factor)});
    }
  }
};

// A float16 factor, then for each run four index bytes, and its signs under its scale.
struct IQ2_XXS : CodebookType<WeightType<16, 256, 66, CenteredRun<32, 7>>, 256, 8> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats factor = block.first_half() * 0.125f;
    Bytes<64> runs = block.read<64>(2);
    IndexPairs<16> pairs([&](int i)
                             ESKER_INLINE_LAMBDA { return index_pair(runs, i / 2 * 4 + i % 2); });
    ESKER_LOOP
    for (int run = 0; run < 8; ++run) {
      Words tail = runs.words[2 * run + 1];
      Bytes<32> sizes = codebook.eights<256>(pairs.at[2 * run])
                            .followed_by(codebook.eights<256>(pairs.at[2 * run + 1]));
      emit(Run{with_signs<64>(sizes, packed_signs(tail), 0), odd_scale(tail >> 28, factor)});
    }
  }
};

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
