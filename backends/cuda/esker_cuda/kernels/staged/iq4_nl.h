// IQ4_NL, laid out as in types/iq4_nl.h.
#pragma once
#include "staged/iq4.h"

struct Decoder {
  Magnitudes magnitudes;
  u32 block;
  Field nibbles;

  __device__ Decoder(Tables tables, u32 start)
      : magnitudes(tables), block(kept(start + 18 * LANE)), nibbles(block + 2) {}

  __device__ Block operator()(u32 slot) const {
    u32 packed[4];
    nibbles.read(slot, packed, 4);
    return magnitudes.look_up(packed, read_half(shared + block + slot));
  }
};
