// The float types: `NAME_unpack(row, group)` is weights 8 * group onwards.
#pragma once
#include "common.h"

// The padding spreads neighbours in shared memory over all its banks.
typedef struct {
  Floats part[2];
  float padding[4];
} Octet;

DEV Octet f32_unpack(GLOBAL const u8* row, int group) {
  Octet w;
  UNROLL for (int part = 0; part < 2; part++) {
    const Words bits = read_words(row + 32 * group + 16 * part);
    UNROLL for (int i = 0; i < 4; i++) w.part[part].v[i] = as_float(bits.v[i]);
  }
  return w;
}

DEV Octet f16_unpack(GLOBAL const u8* row, int group) {
  const Words bits = read_words(row + 16 * group);
  Octet w;
  w.part[0] = from_halves(bits.v[0], bits.v[1]);
  w.part[1] = from_halves(bits.v[2], bits.v[3]);
  return w;
}

DEV Octet bf16_unpack(GLOBAL const u8* row, int group) {
  const Words bits = read_words(row + 16 * group);
  Octet w;
  UNROLL for (int i = 0; i < 8; i++) {
    w.part[i / 4].v[i % 4] = as_float(i % 2 ? bits.v[i / 2] & 0xffff0000u : bits.v[i / 2] << 16);
  }
  return w;
}
