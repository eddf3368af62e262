// The tables of integers that some weight types index. Python hands them over at run time.
#pragma once
#include <algorithm>
#include <vector>

#include "lookup.h"
#include "runs.h"

namespace esker {

// A codebook has few distinct values, its levels, and an entry holds a level's number for each
// weight. Four nibbles are enough: where an entry has eight weights, each nibble serves two.
class Codebook {
 public:
  // `values` is [entries, width]. Lookups will give factor * value + bias.
  void set(const int8_t* values, int entries, int width, int factor, int bias) {
    std::vector<int8_t> levels(values, values + entries * width);
    if (width > 1) {
      std::sort(levels.begin(), levels.end());
      levels.erase(std::unique(levels.begin(), levels.end()), levels.end());
    }
    auto level = [&](size_t i) { return i < levels.size() ? factor * levels[i] + bias : 0; };
    for (int nibble = 0; nibble < 16; ++nibble) {
      levels_[0].set(nibble, level(width == 8 ? nibble % 4 : nibble));
      levels_[1].set(nibble, level(nibble / 4));
    }
    for (int index = 0; index < entries; ++index) {
      uint32_t entry = 0;
      for (int i = 0; i < width; ++i) {
        auto found = std::find(levels.begin(), levels.end(), values[index * width + i]);
        entry |= (found - levels.begin()) << (i % 4 * 8 + i / 4 * 2);
      }
      entries_.set(index, entry);
    }
  }

  // For entries of one weight: each byte is an index.
  template <int kCount>
  ESKER_INLINE Bytes<kCount> singles(const Bytes<kCount>& indices) const {
    return indices.map([&](int i) { return look_up_nibbles(levels_[0], indices.words[i]); });
  }

  // For entries of four weights: each lane has two 16-bit indices.
  template <int kEntries>
  ESKER_INLINE Bytes<8> fours(const Words& indices) const {
    Bytes<8> nibbles;
    entries_.look_up<kEntries>(indices, nibbles.words);
    return singles(nibbles);
  }

  // Likewise for entries of eight.
  template <int kEntries>
  ESKER_INLINE Bytes<16> eights(const Words& indices) const {
    Words nibbles[2];
    entries_.look_up<kEntries>(indices, nibbles);
    return Bytes<16>::map([&](int i) { return look_up_nibbles(levels_[i % 2], nibbles[i / 2]); });
  }

 private:
  ByteTable levels_[2];
  NibbleTable entries_;
};

}  // namespace esker
