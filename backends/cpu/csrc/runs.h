// What weight types decode into. A lane is a weight row, so a decoder reads like scalar code for
// one block, serves any vector width, and no product ends in a sum across lanes.
#pragma once
#include "activations.h"
#include "lookup.h"

namespace esker {

// kCount consecutive bytes of each lane's row.
template <int kCount>
struct Bytes {
  Words words[kCount / 4];

  // The `width` bits of each byte that start at bit `first`, moved to bit `to`.
  ESKER_INLINE Bytes bits(int first, int width, int to = 0) const {
    uint32_t mask = ((1u << width) - 1) * 0x01010101u << to;
    return map([&](int i) {
      return (first > to ? words[i] >> (first - to) : words[i] << (to - first)) & mask;
    });
  }

  ESKER_INLINE Bytes operator|(const Bytes& other) const {
    return map([&](int i) { return words[i] | other.words[i]; });
  }

  // Signed bytes as unsigned ones that are 128 more.
  ESKER_INLINE Bytes plus_128() const {
    return map([&](int i) { return words[i] ^ 0x80808080u; });
  }

  ESKER_INLINE Bytes<2 * kCount> followed_by(const Bytes& other) const {
    constexpr int kWords = kCount / 4;
    return Bytes<2 * kCount>::map(
        [&](int i) { return i < kWords ? words[i] : other.words[i - kWords]; });
  }

  // The low nibbles, then the high ones.
  ESKER_INLINE Bytes<2 * kCount> nibbles() const { return bits(0, 4).followed_by(bits(4, 4)); }

  // The `width` bits from bit `first` on, which lie in one word.
  ESKER_INLINE Words field(unsigned first, int width) const {
    return words[first / 32] >> first % 32 & ((1u << width) - 1);
  }

  ESKER_INLINE Floats unsigned_at(int index) const {
    return to_floats(Ints(widen_byte(words[index / 4], index % 4)));
  }

  // A byte, as what `total` multiplies by.
  ESKER_INLINE PartialDot factor_at(int index) const {
    return PartialDot(widen_byte<kPartialOnes>(words[index / 4], index % 4));
  }

  ESKER_INLINE PartialDot signed_factor_at(int index) const {
    return PartialDot(repeat_byte(words[index / 4], index % 4)) >> (8 * sizeof PartialDot{}[0] - 8);
  }

  // The float16 that starts at an even byte.
  ESKER_INLINE Floats half_at(int index) const {
    FloatPair pair = split_halves(words[index / 4]);
    return index % 4 ? pair.high : pair.low;
  }

  template <class WordAt>
  static ESKER_INLINE Bytes map(WordAt word_at) {
    Bytes result;
    ESKER_UNROLL
    for (int i = 0; i < kCount / 4; ++i) result.words[i] = word_at(i);
    return result;
  }
};

// A block of each lane's row.
class Blocks {
 public:
  template <class OffsetOf>
  ESKER_INLINE Blocks(const uint8_t* first, OffsetOf offset_of) : first_(first) {
    ESKER_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) offsets_[lane] = offset_of(lane);
  }

  template <int kBytes>
  ESKER_INLINE void advance() {
    first_ += kBytes;
    // Or GCC keeps a pointer for each lane and advances them all, which only a long block can
    // afford.
    if constexpr (kBytes < kCacheLine) asm("" : "+r"(first_));
  }

  // True once for each cache line's worth of blocks of this size.
  ESKER_INLINE bool enters_line(size_t bytes) const {
    return uintptr_t(first_) % kCacheLine < bytes;
  }

  ESKER_INLINE void prefetch(int lane, int line) const {
    const uint8_t* ahead = first_ + kPrefetchLead + line * kCacheLine;
    asm("" : "+r"(ahead));  // or GCC keeps each lane's sum in a vector register
    __builtin_prefetch(ahead + offsets_[lane]);
  }

  template <int kCount>
  ESKER_INLINE Bytes<kCount> read(int offset) const {
    static_assert(kCount % 16 == 0);
    Bytes<kCount> bytes;
    ESKER_UNROLL
    for (int i = 0; i < kCount; i += 16)
      load_transposed([&](int lane) { return first_ + offsets_[lane] + offset + i; },
                      bytes.words + i / 4);
    return bytes;
  }

  // The float16 that begins the block.
  ESKER_INLINE Floats first_half() const {
    return gather_halves([&](int lane) { return first_ + offsets_[lane]; });
  }

 private:
  static constexpr int kPrefetchLead = 320;

  const uint8_t* first_;
  int64_t offsets_[kLanes];
};

ESKER_INLINE Floats factor_as_floats(PartialDot factor) {
  return to_floats(total(PartialDot(Words{} + partial_lane(1, 0)), factor));
}

// A run is some consecutive weights. These are scale * (code - kZero), with codes of kBits bits.
template <int kCount, int kBits, int kZero = 1 << (kBits - 1)>
struct CenteredRun {
  static constexpr int kLength = kCount, kLargest = (1 << kBits) - 1;
  static constexpr Form kForm = form_for(kLargest);

  Bytes<kCount> codes;
  Floats scale;

  // The weights' product with some integers, from the codes' product with them and their sum.
  ESKER_INLINE Floats weigh(Floats product, Floats sum) const {
    return scale * fma(splat(-kZero), sum, product);
  }

  Floats at(int index) const { return weigh(codes.unsigned_at(index), splat(1)); }
};

// A CenteredRun whose codes are in the order of Form::kInterleaved.
template <int kCount, int kBits, int kZero = 1 << (kBits - 1)>
struct InterleavedRun : CenteredRun<kCount, kBits, kZero> {
  static constexpr Form kForm = Form::kInterleaved;

  Floats at(int index) const { return CenteredRun<kCount, kBits, kZero>::at(interleaved(index)); }
};

// These are scale * code + offset.
template <int kCount, int kBits>
struct OffsetRun {
  static constexpr int kLength = kCount, kLargest = (1 << kBits) - 1;
  static constexpr Form kForm = form_for(kLargest);

  Bytes<kCount> codes;
  Floats scale, offset;

  ESKER_INLINE Floats weigh(Floats product, Floats sum) const {
    return fma(offset, sum, scale * product);
  }

  Floats at(int index) const { return weigh(codes.unsigned_at(index), splat(1)); }
};

// These are scale * factor * code + offset. A whole factor costs nothing to apply.
template <int kBits>
struct FactoredRun : OffsetRun<32, kBits> {
  PartialDot factor;

  Floats at(int index) const {
    return this->weigh(factor_as_floats(factor) * this->codes.unsigned_at(index), splat(1));
  }
};

template <class Run>
ESKER_INLINE PartialDot factor_of(const Run&) {
  return PartialDot(Words{} + kPartialOnes);
}

template <int kBits>
ESKER_INLINE PartialDot factor_of(const FactoredRun<kBits>& run) {
  return run.factor;
}

// These are scale * factor * (code - 32), with codes of six bits and a factor for each half.
struct HalvedRun {
  static constexpr int kLength = 32, kZero = Int8Block::kCenter;
  static constexpr Form kForm = Form::kBlocks;

  Bytes<kLength> codes;
  PartialDot factors[2];
  Floats scale;

  Floats at(int index) const {
    return scale * factor_as_floats(factors[index / 16]) * (codes.unsigned_at(index) - kZero);
  }
};

// Floats need no decoder.
struct FloatRun {
  static constexpr int kLength = 8;
  static constexpr Form kForm = Form::kFloats;
};

// A type's `decode` hands a block's runs to `emit`, in order, and reads nothing outside the block.
template <int kGgufId, int kBlockWeights, int kBlockBytes, class BlockRun>
struct WeightType {
  static constexpr int kId = kGgufId, kWeights = kBlockWeights, kBytes = kBlockBytes;
  static constexpr int kRuns = kBlockWeights / BlockRun::kLength;
  static constexpr bool kUnrolled = true;  // each run's index is known at compile time
  using Run = BlockRun;

  static bool set_codebook(const int8_t*, int, int) { return false; }
};

}  // namespace esker
