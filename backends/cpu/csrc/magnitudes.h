// A codebook of magnitudes, whose weights have their signs stored apart. Codes are kZero plus or
// minus a magnitude. magnitudes_vbmi.h has the same class, for processors that permute bytes.
#pragma once
#include "codebook.h"

namespace esker {

template <int kEntries, int kWidth, int kZero>
class Magnitudes {
 public:
  template <int kCount, int kBits>
  using Run = CenteredRun<kCount, kBits>;

  static constexpr int kIndices = 256 / kWidth;  // of a block
  using Indices = IndexPairs<kIndices / 2>;

  // `values` is [kEntries, kWidth].
  void set(const int8_t* values) { codebook_.set(values, kEntries, kWidth, 1, 0); }

  // From a byte of each, and all their further bits one after another.
  static ESKER_INLINE Indices indices(const Bytes<kIndices>& lower, const Bytes<16>& upper = {}) {
    constexpr int kBits = kEntries / 512, kPairs = 4 / std::max(kBits, 1);  // of those in a byte
    return Indices([&](int i) ESKER_INLINE_LAMBDA {
      return index_pair(lower, i) |
             UpperBits<kBits>(upper.field(i / kPairs * 8, 8)).of_pair(i % kPairs);
    });
  }

  // From the low end of 16 bits for each.
  static ESKER_INLINE Indices wide_indices(const Bytes<2 * kIndices>& shorts) {
    return Indices(
        [&](int i) ESKER_INLINE_LAMBDA { return shorts.words[i] & (kEntries - 1) * 0x00010001u; });
  }

  // Of a block's weights from 32 * group on. The result gives the codes of their half 0 or 1.
  ESKER_INLINE auto halves(const Indices& indices, int group, Words signs) const {
    return [this, &indices, group, signs](int half) ESKER_INLINE_LAMBDA {
      if constexpr (kWidth == 8) {
        auto sizes = codebook_.eights<kEntries>(indices.at[2 * group + half]);
        return with_signs(sizes, signs, 2 * half);
      } else {
        auto eight = [&](int i) ESKER_INLINE_LAMBDA {
          return with_signs(codebook_.fours<kEntries>(indices.at[4 * group + i]), signs, i);
        };
        return eight(2 * half).followed_by(eight(2 * half + 1));
      }
    };
  }

 private:
  // The signs are the bits of `signs` from byte `first` on.
  template <int kCount>
  static ESKER_INLINE Bytes<kCount> with_signs(const Bytes<kCount>& sizes, Words signs, int first) {
    return sizes.map([&](int i) ESKER_INLINE_LAMBDA {
      uint32_t bits = i % 2 ? 0x80402010 : 0x08040201;
      return around(kZero, sizes.words[i], repeat_byte(signs, first + i / 2), bits);
    });
  }

  Codebook codebook_;
};

}  // namespace esker
