// The IQ2 and IQ3 types, whose codes index a codebook of magnitudes, with the signs stored apart.
#pragma once
#include "codebooks.h"

#if defined(__AVX512VBMI__)
#include "../magnitudes_vbmi.h"
#else
#include "../magnitudes.h"
#endif

namespace esker {

// Blocks of 256 weights, in runs of kRunLength codes of kBits. The codebook has kEntries of kWidth.
template <int kId, int kBytes, int kRunLength, int kBits, int kEntries, int kWidth,
          class Book = Magnitudes<kEntries, kWidth, 1 << (kBits - 1)>>
struct SignedType : WeightType<kId, 256, kBytes, typename Book::template Run<kRunLength, kBits>> {
  static constexpr bool kUnrolled = false;
  static inline Book codebook;

  static bool set_codebook(const int8_t* values, int entries, int width) {
    if (entries != kEntries || width != kWidth) return false;
    codebook.set(values);
    return true;
  }

  // Emits the weights from 32 * group on. `scales` has a nibble for each of their runs.
  template <class Emit>
  static ESKER_INLINE void emit_group(const typename Book::Indices& indices, int group, Words signs,
                                      Words scales, Floats factor, Emit emit) {
    typename SignedType::Run run;
    auto half = codebook.halves(indices, group, signs);
    if constexpr (kRunLength == 32) {
      run.codes = half(0).followed_by(half(1)), run.scale = odd_scale(scales, factor);
      emit(run);
    } else {
      ESKER_UNROLL
      for (int i = 0; i < 2; ++i) {
        run.codes = half(i), run.scale = odd_scale(i ? scales >> 4 : scales & 15, factor);
        emit(run);
      }
    }
  }
};

// A float16 factor, an index byte for each four weights, the indices' ninth bits, a sign for each
// weight, and a 4-bit scale for each run.
struct IQ3_S : SignedType<21, 110, 32, 5, 512, 4> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats factor = block.first_half();
    auto indices = codebook.indices(block.read<64>(2), block.read<16>(66));
    Bytes<32> signs = block.read<32>(74);
    Words scales = block.read<16>(94).words[3];
    ESKER_LOOP
    for (int i = 0; i < 8; ++i, scales >>= 4)
      emit_group(indices, i, signs.words[i], scales & 15, factor, emit);
  }
};

// A float16 factor, an index byte for each four weights, and each run's signs under its scale.
// Seven signs of each eight are stored, and the last makes the number of minuses even.
struct IQ3_XXS : SignedType<18, 98, 32, 7, 256, 4> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats factor = block.first_half() * 0.25f;
    auto indices = codebook.indices(block.read<64>(2));
    Bytes<32> tails = block.read<32>(66);
    ESKER_LOOP
    for (int i = 0; i < 8; ++i) {
      Words tail = tails.words[i];
      emit_group(indices, i, sevens_with_parity(tail), tail >> 28, factor, emit);
    }
  }
};

// A float16 factor, an index byte for each eight weights, a sign for each weight, the indices'
// upper two bits, and a 4-bit scale for each run.
struct IQ2_S : SignedType<22, 82, 16, 7, 1024, 8> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats factor = block.first_half() * 0.125f;
    Bytes<16> tail = block.read<16>(66);
    auto indices = codebook.indices(block.read<32>(2), tail);
    Bytes<32> signs = block.read<32>(34);
    ESKER_LOOP
    for (int i = 0; i < 8; ++i)
      emit_group(indices, i, signs.words[i], tail.field(64 + 8 * i, 8), factor, emit);
  }
};

// A float16 factor, a 9-bit index under seven signs for each eight weights, and 4-bit scales.
struct IQ2_XS : SignedType<17, 74, 16, 7, 512, 8> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats factor = block.first_half() * 0.125f;
    Bytes<64> groups = block.read<64>(2);
    auto indices = codebook.wide_indices(groups);
    Bytes<16> tail = block.read<16>(58);
    ESKER_LOOP
    for (int i = 0; i < 8; ++i) {
      Words signs =
          with_parity((pick_bytes(groups.words[2 * i], 0x00000301) >> 1 & 0x00007F7F) |
                      (pick_bytes(groups.words[2 * i + 1], 0x03010000) >> 1 & 0x7F7F0000));
      emit_group(indices, i, signs, tail.field(64 + 8 * i, 8), factor, emit);
    }
  }
};

// A float16 factor, then for each run four index bytes, and its signs under its scale.
struct IQ2_XXS : SignedType<16, 66, 32, 7, 256, 8> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats factor = block.first_half() * 0.125f;
    Bytes<64> runs = block.read<64>(2);
    auto indices = codebook.indices(Bytes<32>::map([&](int i) { return runs.words[2 * i]; }));
    ESKER_LOOP
    for (int i = 0; i < 8; ++i) {
      Words tail = runs.words[2 * i + 1];
      emit_group(indices, i, sevens_with_parity(tail), tail >> 28, factor, emit);
    }
  }
};

}  // namespace esker
