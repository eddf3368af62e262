// The class of magnitudes.h, where one instruction looks up 64 bytes in a table of 64.
//
// An entry is two bytes, each with half of its weights' levels. Two levels and their signs are
// joined in a byte, [level, sign, sign, level], which then looks up both weights' codes. Those come
// out in the order of Form::kInterleaved.
#pragma once
#include "codebook.h"

namespace esker {

template <int kEntries, int kWidth, int kZero>
class Magnitudes {
 public:
  template <int kCount, int kBits>
  using Run = InterleavedRun<kCount, kBits>;

  static constexpr int kIndices = 256 / kWidth;

  // Four to a word, with a byte of each in `lower` and in `upper`.
  struct Indices {
    Words lower[kIndices / 4], upper[kIndices / 4];
  };

  void set(const int8_t* values) {
    Levels levels(values, kEntries * kWidth);
    for (int i = 0; i < 64; ++i) {
      auto code = [&](int level, int sign) {
        return kZero + (sign & 1 ? -1 : 1) * levels.value(level % (1 << kLevelBits));
      };
      codes_[0][i] = code(i, i >> kLevelBits);
      codes_[1][i] = code(i >> (kSecondLevel - kExcess), i >> (kLevelBits + 1 - kExcess));
    }
    std::memset(entries_, 0, sizeof entries_);
    for (int i = 0; i < kEntries * kWidth; ++i) {
      // Where a byte has four levels, the second two lie where the first two's signs will go.
      int place = i % 2 * kSecondLevel + (kWidth == 8 ? i & 2 : 0);
      entries_[2 * i / kWidth % 2][i / kWidth] |= levels.number(values[i]) << place;
    }
  }

  static ESKER_INLINE Indices indices(const Bytes<kIndices>& lower, const Bytes<16>& upper = {}) {
    constexpr int kBits = kEntries / 512;
    Indices all;
    ESKER_UNROLL
    for (int i = 0; i < kIndices / 4; ++i) {
      all.lower[i] = kWidth == 8 ? pick_bytes(lower.words[i], kOrder) : lower.words[i];
      int first = 4 * kBits * i;
      all.upper[i] = bytes_from_bits(upper.words[first / 32], first % 32, kOrder * kBits);
    }
    return all;
  }

  static ESKER_INLINE Indices wide_indices(const Bytes<2 * kIndices>& shorts) {
    static_assert(kWidth == 8);
    Indices all;
    ESKER_UNROLL
    for (int i = 0; i < kIndices / 4; ++i) {
      all.lower[i] = evens_of(shorts.words[2 * i], shorts.words[2 * i + 1]);
      all.upper[i] = odds_of(shorts.words[2 * i], shorts.words[2 * i + 1]);
    }
    return all;
  }

  ESKER_INLINE auto halves(const Indices& indices, int group, Words signs) const {
    Bytes<8> levels[2];
    if constexpr (kWidth == 8) {
      auto [front, back] = entries(indices, group).words;
      Words first = evens_of(front, back), second = odds_of(front, back);
      levels[0] = {first, first >> 2}, levels[1] = {second, second >> 2};
    } else {
      levels[0] = entries(indices, 2 * group), levels[1] = entries(indices, 2 * group + 1);
    }
    return [this, levels, signs](int half) ESKER_INLINE_LAMBDA {
      return Bytes<16>::map([&](int i) ESKER_INLINE_LAMBDA {
        Words two_signs = bytes_from_bits(signs, 16 * half + (i & 2) - kLevelBits, 0x0C080400);
        Words both = select(0x03030303 << kLevelBits, two_signs, levels[half].words[i / 2]);
        return look_up_bytes<64>(codes_[i % 2], both >> i % 2 * kExcess);
      });
    };
  }

 private:
  static constexpr int kLevelBits = kWidth == 8 ? 2 : 3, kSecondLevel = kLevelBits + 2;
  static constexpr int kExcess = kSecondLevel + kLevelBits - 6;  // over the bits of an index

  // Of a word's indices. Entries of eight come out of `evens_of` and `odds_of` in order.
  static constexpr uint32_t kOrder = kWidth == 8 ? 0x03010200 : 0x03020100;

  // Bytes 0 and 2, or 1 and 3, of each in turn.
  static ESKER_INLINE Words evens_of(Words a, Words b) { return select(0x00FF00FF, a, b << 8); }
  static ESKER_INLINE Words odds_of(Words a, Words b) { return select(0x00FF00FF, a >> 8, b); }

  ESKER_INLINE Bytes<8> entries(const Indices& indices, int word) const {
    return Bytes<8>::map([&](int i) ESKER_INLINE_LAMBDA {
      return look_up_bytes<kEntries>(entries_[i], indices.lower[word], indices.upper[word]);
    });
  }

  alignas(kCacheLine) uint8_t codes_[2][64], entries_[2][kEntries];
};

}  // namespace esker
