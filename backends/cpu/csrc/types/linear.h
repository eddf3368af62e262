// Types with one scale for a short block.
#pragma once
#include "../runs.h"

namespace esker {

// A float16 scale and 32 signed bytes.
struct Q8_0 : WeightType<8, 32, 34, CenteredRun<32, 8>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats scale = block.first_half();
    emit(Run{block.read<32>(2).plus_128(), scale});
  }
};

// A float16 scale and 16 bytes, whose low nibbles come before their high ones.
struct Q4_0 : WeightType<2, 32, 18, CenteredRun<32, 4>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats scale = block.first_half();
    emit(Run{block.read<16>(2).nibbles(), scale});
  }
};

// As Q4_0, with a float16 offset after the scale.
struct Q4_1 : WeightType<3, 32, 20, OffsetRun<32, 4>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Bytes<16> head = block.read<16>(0);
    emit(Run{block.read<16>(4).nibbles(), head.half_at(0), head.half_at(2)});
  }
};

// Bit i of `bits` as the fifth bit of byte i.
ESKER_INLINE Bytes<32> fifth_bits(Words bits) {
  return Bytes<32>::map([&](int i) { return (bits >> 4 * i & 15) * 0x02040810 & 0x10101010; });
}

// As Q4_0, with 32 fifth bits before the nibbles.
struct Q5_0 : WeightType<6, 32, 22, CenteredRun<32, 5>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Bytes<16> head = block.read<16>(0);
    Words fifths = head.words[0] >> 16 | head.words[1] << 16;
    emit(Run{block.read<16>(6).nibbles() | fifth_bits(fifths), head.half_at(0)});
  }
};

// As Q4_1, likewise.
struct Q5_1 : WeightType<7, 32, 24, OffsetRun<32, 5>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Bytes<16> head = block.read<16>(0);
    emit(Run{block.read<16>(8).nibbles() | fifth_bits(head.words[1]), head.half_at(0),
             head.half_at(2)});
  }
};

// A float16 scale and 16 bytes of four consecutive weights each.
struct Q2_0 : WeightType<42, 64, 18, InterleavedRun<32, 2, 1>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats scale = block.first_half();
    Bytes<16> pairs = block.read<16>(2);
    ESKER_UNROLL
    for (int run = 0; run < 2; ++run) {
      auto word = [&](int i) { return pairs.words[2 * run + i / 4] >> i % 4 * 2 & 0x03030303; };
      emit(Run{{Bytes<32>::map(word), scale}});
    }
  }
};

}  // namespace esker
