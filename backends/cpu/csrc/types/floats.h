// The float types, in blocks of eight. `load_row` reads a vector of consecutive weights.
#pragma once
#include "../runs.h"

namespace esker {

struct F32 : WeightType<0, 8, 32, FloatRun> {
  static ESKER_INLINE Floats load_row(const uint8_t* from) { return load(from); }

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
  static ESKER_INLINE Floats load_row(const uint8_t* from) {
    return load_halves(reinterpret_cast<const Half*>(from));
  }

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
  static ESKER_INLINE Floats load_row(const uint8_t* from) {
    return Floats(load_shorts(from) << 16);
  }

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

}  // namespace esker
