// Q3_K, laid out as in types/q3_k.h. Two neighbouring groups lie in the same bytes, so a lane takes
// one side, of 16 weights, from both: half as many words to read and to shift.
#pragma once
#include "staged/slots.h"

struct Tables {
  __device__ Tables(const u8*) {}
};

// The second group's codes stay where they lie, at four times their value.
struct Sides {
  u32 q[2][4];
  int scale[2];
  float factor;
};

struct Decoder {
  Field high, low, nibbles, tops;
  u32 factor_shift;

  __device__ Decoder(Tables, u32 start)
      : Decoder(start + 110 * (LANE >> 3), TID >> 2 & 1, TID >> 1 & 1, TID & 1) {}

  __device__ Decoder(u32 block, u32 half, u32 pair, u32 side)
      : high(block + 16 * side, 4 * half + 2 * pair),
        low(block + 32 + 32 * half + 16 * side, 4 * pair),
        nibbles(block + 96 + 4 * pair + side, 4 * half),
        tops(block + 104 + side, 4 * half + 2 * pair),
        factor_shift(kept(8 * (block & 2))) {}

  __device__ Sides operator()(u32 slot) const {
    u32 lows[4], highs[4], nibble, top;
    low.read(slot, lows, 4), high.read(slot, highs, 4);
    nibbles.read(slot, &nibble, 1), tops.read(slot, &top, 1);
    Sides w;
    UNROLL for (int i = 0; i < 4; i++) {
      w.q[0][i] = (lows[i] & EACH_BYTE(3)) + 4 * (highs[i] & EACH_BYTE(1));
      w.q[1][i] = (lows[i] & EACH_BYTE(12)) + 8 * (highs[i] & EACH_BYTE(2));
    }
    const u32 scales = (nibble & 0x000f000f) + 16 * (top & 0x00030003);
    UNROLL for (int g = 0; g < 2; g++) w.scale[g] = DOT4(scales, 1 << 16 * g, -32);
    w.factor = from_half(read_u32(shared + tops.word + slot + 4) >> factor_shift);  // read already
    return w;
  }
};

struct Activations {
  Words q[2];
  float scale[2];
  int centring[2];
};

DEV Activations load_activations(Operands in, u32 group) {
  const u32 first = group & ~1, side = group & 1;
  const Floats scales = load4(in.scales + 2 * first);
  Activations x;
  UNROLL for (int g = 0; g < 2; g++) {
    const int times = g ? 4 : 1;
    x.q[g] = read_words(in.values + (32 * first + 16 * side) + 32 * g);
    x.scale[g] = scales.v[2 * g] / times;
    x.centring[g] = 0;
    UNROLL for (int i = 0; i < 4; i++) {
      x.centring[g] = DOT4(EACH_BYTE(256 - times * CENTRE), x.q[g].v[i], x.centring[g]);
    }
  }
  return x;
}

DEV float product(const Sides& w, const Activations& x) {
  float sum = 0.0f;
  UNROLL for (int g = 0; g < 2; g++) {
    int total = x.centring[g];
    UNROLL for (int i = 0; i < 4; i++) total = DOT4(w.q[g][i], x.q[g].v[i], total);
    sum = FMA(x.scale[g], (float)(total * w.scale[g]), sum);
  }
  return w.factor * sum;
}
