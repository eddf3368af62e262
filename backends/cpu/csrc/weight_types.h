// GGUF's weight types. `decode` hands a block's runs to `emit`, in order, and reads nothing
// outside the block. To add a type, write its decoder and name it in `with_type`.
#pragma once
#include "runs.h"

namespace esker {

template <int kGgufId, int kBlockWeights, int kBlockBytes, class BlockRun>
struct WeightType {
  static constexpr int kId = kGgufId, kWeights = kBlockWeights, kBytes = kBlockBytes;
  static constexpr int kRuns = kBlockWeights / BlockRun::kLength;
  using Run = BlockRun;
};

struct F32 : WeightType<0, 8, 32, FloatRun> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Bytes<32> bytes = block.read<32>(0);
    Run run;
    ESKER_UNROLL
    for (int i = 0; i < 8; ++i) run.weights[i] = Floats(bytes.words[i]);
    emit(run);
  }
};

struct F16 : WeightType<1, 8, 16, FloatRun> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Bytes<16> bytes = block.read<16>(0);
    Run run;
    ESKER_UNROLL
    for (int i = 0; i < 8; ++i) run.weights[i] = bytes.half_at(2 * i);
    emit(run);
  }
};

struct BF16 : WeightType<30, 8, 16, FloatRun> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Bytes<16> bytes = block.read<16>(0);
    Run run;
    ESKER_UNROLL
    for (int i = 0; i < 8; ++i)
      run.weights[i] = Floats(i % 2 ? bytes.words[i / 2] & 0xFFFF0000 : bytes.words[i / 2] << 16);
    emit(run);
  }
};

// A float16 scale and 32 signed bytes.
struct Q8_0 : WeightType<8, 32, 34, CenteredRun<32, 8>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats scale = block.read<16>(0).half_at(0);
    emit(Run{block.read<32>(2).plus_128(), scale});
  }
};

// A float16 scale and 16 bytes, whose low nibbles come before their high ones.
struct Q4_0 : WeightType<2, 32, 18, CenteredRun<32, 4>> {
  template <class Emit>
  static ESKER_INLINE void decode(const Blocks& block, Emit emit) {
    Floats scale = block.read<16>(0).half_at(0);
    Bytes<16> nibbles = block.read<16>(2);
    emit(Run{nibbles.bits(0, 4).followed_by(nibbles.bits(4, 4)), scale});
  }
};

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

// Calls visit(Type{}) for the type with GGUF's `id`, if it is known.
template <class Visit>
void with_type(int id, Visit visit) {
  auto among = [&](auto... types) { ((types.kId == id ? visit(types) : void()), ...); };
  among(F32{}, F16{}, BF16{}, Q8_0{}, Q4_0{}, Q4_K{}, Q5_K{}, Q6_K{});
}

inline Form form_of(int id) {
  Form form = Form::kFloats;
  with_type(id, [&](auto type) { form = decltype(type)::Run::kForm; });
  return form;
}

}  // namespace esker
