// The float types, in blocks of eight. `load_row` reads a vector of consecutive weights.
#pragma once
#include "../runs.h"

namespace esker {

struct F32 : WeightType<0, 8, 32, FloatRun> {
  static ESKER_INLINE Floats load_row(const uint8_t* from) { return load(from); }
};

struct F16 : WeightType<1, 8, 16, FloatRun> {
  static ESKER_INLINE Floats load_row(const uint8_t* from) {
    return load_halves(reinterpret_cast<const Half*>(from));
  }
};

struct BF16 : WeightType<30, 8, 16, FloatRun> {
  static ESKER_INLINE Floats load_row(const uint8_t* from) {
    return Floats(load_shorts(from) << 16);
  }
};

}  // namespace esker
