// What a float type's decoder gives: `unpack(row, group, codebook)` is weights 8 * group onwards.
#pragma once
#include "common.h"

// The padding spreads neighbours in shared memory over all its banks.
typedef struct {
  Floats part[2];
  float padding[4];
} Octet;

DEV Octet read_floats(GLOBAL const u8* p) {
  Octet w;
  UNROLL for (int part = 0; part < 2; part++) {
    const Words bits = read_words(p + 16 * part);
    UNROLL for (int i = 0; i < 4; i++) w.part[part].v[i] = as_float(bits.v[i]);
  }
  return w;
}
