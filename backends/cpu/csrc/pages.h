// Where a sequence's pages are, and how they hold keys and values: see esker/tensor/kv.py.
#pragma once
#include "activations.h"
#include "esker_cpu.h"

namespace esker {

constexpr int kPageTokens = 64, kMaxSequences = 64;
constexpr int kBlockTokens = 4, kPageBlocks = kPageTokens / kBlockTokens;

// This layer's part of a page.
inline uint8_t* page_of(const esker_pages& pages, int sequence, int page) {
  return reinterpret_cast<uint8_t*>(pages.table[page * kMaxSequences + sequence] + pages.offset);
}

// Calls use(first, end) for each run of one sequence's live rows, among those from `first` to
// `end`.
template <class Use>
void for_sequences(const esker_pages& pages, int first, int end, Use use) {
  for (int next; first < end; first = next) {
    next = first + 1;
    if (pages.positions[first] < 0) continue;
    while (next < end && pages.positions[next] >= 0 &&
           pages.sequences[next] == pages.sequences[first])
      ++next;
    use(first, next);
  }
}

enum Side { kKeys, kValues };

// One head's keys, or its values, from some position to the end of that page.
class Stored {
 public:
  Stored(const esker_kv& kv, int sequence, int head, Side side, int position)
      : bits_(kv.bits[side]), size_(kv.head_size) {
    int all = kv.heads * kPageTokens * size_;
    int before = (head * kPageTokens + position % kPageTokens) * size_;
    uint8_t* start = page_of(kv.pages, sequence, position / kPageTokens);
    if (side == kValues)
      start += all / 8 * kv.bits[kKeys] + (kv.bits[kKeys] < 16 ? all / kGroup * sizeof(Half) : 0);
    codes_ = start + before / 8 * bits_;
    scales_ = reinterpret_cast<Half*>(start + all / 8 * bits_) + before / kGroup;
  }

  const uint8_t* codes() const { return codes_; }

  // Token i goes to out + i * stride.
  void read(int tokens, float* out, int stride) const {
    if (bits_ == 16) return read_as<16>(tokens, out, stride);
    bits_ == 8 ? read_as<8>(tokens, out, stride) : read_as<4>(tokens, out, stride);
  }

  // One token.
  void write(const float* values) const {
    for (int i = 0; i < size_ && bits_ == 16; i += kLanes)
      store_halves(reinterpret_cast<Half*>(codes_) + i, load(values + i));
    for (int i = 0; i < size_ && bits_ < 16; i += kGroup)
      write_group(values + i, codes_ + i / 8 * bits_, scales_[i / kGroup]);
  }

 private:
  static constexpr int kGroup = Int8Block::kLength;

  template <int kBits>
  void read_as(int tokens, float* out, int stride) const {
    const uint8_t* codes = codes_;
    const Half* scales = scales_;
    for (int token = 0; token < tokens; ++token, out += stride) {
      for (int first = 0; first < size_; first += kGroup, codes += kGroup / 8 * kBits) {
        Floats scale = kBits == 16 ? Floats{} : splat_half(*scales++);
        ESKER_UNROLL
        for (int i = 0; i < kGroup; i += kLanes) {
          const uint8_t* from = codes + i * kBits / 8;
          if constexpr (kBits == 16)
            store(out + first + i, load_halves(reinterpret_cast<const Half*>(from)));
          if constexpr (kBits == 8)
            store(out + first + i, scale * to_floats(load_signed_bytes(from)));
          if constexpr (kBits == 4)
            store(out + first + i, scale * (to_floats(load_nibbles(from)) - 7.5f));
        }
      }
    }
  }

  static ESKER_INLINE Ints load_nibbles(const uint8_t* from) {
    uint32_t words[2] = {};
    std::memcpy(words, from, kLanes / 2);
    Ints lanes = lane_numbers();
    Words word = lanes < 8 ? Words{} + words[0] : Words{} + words[1];
    return Ints(word >> Words(lanes % 8 * 4) & 15);
  }

  void write_group(const float* values, uint8_t* codes, Half& stored_scale) const {
    Half rounded[kLanes];
    store_halves(rounded, splat(largest_magnitude(values) / (bits_ == 8 ? 127 : 8)));
    Floats scale = splat_half(stored_scale = rounded[0]);

    int32_t whole[kGroup];
    for (int i = 0; i < kGroup; i += kLanes) {
      Floats ratio = load(values + i) / scale;
      ratio = ((scale > 0) & (ratio == ratio)) ? ratio : Floats{};
      float lowest = bits_ == 8 ? -127 : -8, highest = bits_ == 8 ? 127 : 7;
      ratio = ratio < lowest ? splat(lowest) : ratio > highest ? splat(highest) : ratio;
      Floats nearest = ratio + kRounder - kRounder;
      Ints code = __builtin_convertvector(nearest, Ints);
      store(whole + i, bits_ == 8 ? code : (nearest > ratio ? code - 1 : code) + 8);
    }
    for (int i = 0; i < kGroup && bits_ == 8; ++i) codes[i] = whole[i];
    for (int i = 0; i < kGroup / 2 && bits_ == 4; ++i)
      codes[i] = whole[2 * i] | whole[2 * i + 1] << 4;
  }

  int bits_, size_;
  uint8_t* codes_;
  Half* scales_;
};

}  // namespace esker
