// What IQ4_NL and IQ4_XS share. Codes stay in the order of their nibbles, and activations are woven
// to match. A code is 128 more than its entry in the codebook.
#pragma once
#include "staged/slots.h"

struct Tables {
  Words entries;

  __device__ Tables(const u8* codebook) : entries(read_words(codebook)) {}
};

// The first eight entries are negative, and the rest positive. Of bytes under 128, `permute` gives
// zero for a pick of 8 or more, so only one of two lookups among magnitudes finds any.
struct Magnitudes {
  u32 negative[2], positive[2];

  __device__ Magnitudes(Tables tables) {
    UNROLL for (int i = 0; i < 2; i++) {
      negative[i] = ~tables.entries.v[i] + EACH_BYTE(1), positive[i] = tables.entries.v[2 + i];
    }
  }

  __device__ Block look_up(const u32 packed[4], float scale) const {
    Block w;
    UNROLL for (int i = 0; i < 8; i++) {
      const u32 picks = packed[i / 2] >> i % 2 * 16;
      w.q[i] = EACH_BYTE(128) + permute(positive[0], positive[1], picks ^ 0x8888) -
               permute(negative[0], negative[1], picks);
    }
    w.scale[0] = scale;
    return w;
  }
};

struct Activations {
  u32 q[8];
  float scale;
  int centring;
};

DEV Activations load_activations(Operands in, u32 group) {
  const Inputs plain = load_inputs(in, group);
  Activations x;
  UNROLL for (int i = 0; i < 8; i++) {
    x.q[i] = permute(plain.q[i / 2], plain.q[4 + i / 2], i % 2 ? 0x7362 : 0x5140);
  }
  x.scale = plain.scale, x.centring = -128 * (int)plain.sum[0];
  return x;
}

DEV float product(const Block& w, const Activations& x) {
  int total = x.centring;
  UNROLL for (int i = 0; i < 8; i++) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(total) : "r"(w.q[i]), "r"(x.q[i]));
  }
  return x.scale * (w.scale[0] * (float)total);
}
