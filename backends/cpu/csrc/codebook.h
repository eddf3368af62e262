// The tables of integers that some weight types index. Python hands them over at run time.
#pragma once
#include <algorithm>
#include <vector>

#include "lookup.h"
#include "runs.h"

namespace esker {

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

// The few distinct values of a codebook. An entry holds a level's number for each weight.
class Levels {
 public:
  Levels(const int8_t* values, int count) {
    for (int i = 0; i < count; ++i)
      if (number(values[i]) == int(values_.size())) values_.push_back(values[i]);
  }

  int number(int8_t value) const {
    return std::find(values_.begin(), values_.end(), value) - values_.begin();
  }

  int value(size_t number) const { return number < values_.size() ? values_[number] : 0; }

 private:
  std::vector<int8_t> values_;
};

// Four nibbles are enough for an entry: where it has eight weights, each nibble serves two.
class Codebook {
 public:
  // `values` is [entries, width]. Lookups will give factor * value + bias.
  void set(const int8_t* values, int entries, int width, int factor, int bias) {
    Levels levels(values, entries * width);
    auto level = [&](int i) { return factor * (width > 1 ? levels.value(i) : values[i]) + bias; };
    for (int nibble = 0; nibble < 16; ++nibble) {
      levels_[0].set(nibble, level(width == 8 ? nibble % 4 : nibble));
      levels_[1].set(nibble, level(nibble / 4));
    }
    for (int index = 0; index < entries; ++index) {
      uint32_t entry = 0;
      for (int i = 0; i < width; ++i)
        entry |= levels.number(values[index * width + i]) << (i % 4 * 8 + i / 4 * 2);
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
