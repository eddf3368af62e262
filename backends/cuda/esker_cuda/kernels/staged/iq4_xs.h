// IQ4_XS, laid out as in types/iq4_xs.h.
#pragma once
#include "staged/iq4.h"

struct Decoder {
  Magnitudes magnitudes;
  u32 block, nibbles;

  __device__ Decoder(Tables tables, u32 start)
      : magnitudes(tables),
        block(kept(start + 136 * (LANE >> 3))),
        nibbles(kept(block + 8 + 16 * (TID & 7))) {}

  __device__ Block operator()(u32 slot) const {
    u32 head[2], packed[4];
    read_two_words(shared + block + slot, head);
    read_two_words(shared + nibbles + slot, packed);
    read_two_words(shared + nibbles + slot + 8, packed + 2);
    return magnitudes.look_up(packed, scale_of_group(head, TID & 7));
  }
};
