// IQ3_S, laid out as in types/iq3_s.h. Each lane has a copy of the codebook in its own bank, so
// that no lookups collide. A word of it has the entries that a low byte names without and with its
// ninth bit, each as four nibbles. A nibble n stands for the magnitude 2 n + 1.
#pragma once
#include "staged/kit_product.h"

#define LOW_BYTES 256
static_assert(TABLE_BYTES == 4 * WARP * LOW_BYTES && TEAMS * GROUPS >= LOW_BYTES);

struct Tables {
  u32 entries[2];

  __device__ Tables(const u8* codebook) {
    const u32* own = (const u32*)codebook + TID % LOW_BYTES;
    UNROLL for (int ninth = 0; ninth < 2; ninth++) entries[ninth] = __ldca(own + ninth * LOW_BYTES);
  }

  __device__ u32 as_nibbles(int ninth) const {
    const u32 halved = kept(entries[ninth]) >> 1 & EACH_BYTE(7);
    return halved | halved >> 4;
  }

  __device__ void spread() const {
    const u32 word = permute(as_nibbles(0), as_nibbles(1), 0x6420);
    uint4* copies = (uint4*)shared + TID * (WARP / 4);
    UNROLL for (int i = 0; i < WARP / 4; i++) copies[i ^ TID & 7] = {word, word, word, word};
  }
};

// All ones in byte i if bit 4 * which + i of the sixteen is set. Each product has two of those bits
// at the tops of bytes, which `permute` spreads when a pick has 8 added.
DEV u32 sign_masks(u32 sixteen, int which) {
  const u32 factor = 0x00020001u << (which % 2 ? 0 : 4);
  return permute(sixteen * (factor << 2), sixteen * factor, which < 2 ? 0xce8a : 0xdf9b);
}

struct Decoder {
  u32 block, ninths, signs, scale, scale_shift, bank, low_levels;
  Field low;

  __device__ Decoder(Tables tables, u32 start)
      : block(kept(start + 110 * (LANE >> 3))),
        ninths(kept(block + 66 + (TID & 7))),
        signs(kept(block + 74 + 4 * (TID & 7))),
        scale(kept(block + 106 + (TID >> 1 & 3))),
        scale_shift(kept(4 * (TID & 1))),
        bank(kept(4 * LANE)),
        low_levels(0x07050301 + threadIdx.y),  // a constant would be set again before each use
        low(block + 2 + 8 * (TID & 7)) {
    if (TID < LOW_BYTES) tables.spread();
    SYNC();
  }

  __device__ Block operator()(u32 slot) const {
    u32 lows[2];
    low.read(slot, lows, 2);
    Block w;
    UNROLL for (int i = 0; i < 8; i++) {
      const u32 ninth_bits = spread_bits(shared[ninths + slot] >> i / 4 * 4);
      const u32 pairs = permute(lows[i / 4], ninth_bits, i & 2 ? 0x7362 : 0x5140);
      const u32 entry = __dp4a(pairs, (u32)(2 << 8 | 4 * WARP) << i % 2 * 16, bank);
      const u32 magnitudes = permute(low_levels, 0x0f0d0b09, read_u16(shared + entry));
      const u32 negative = sign_masks(read_u16(shared + signs + slot + i / 4 * 2), i % 4);
      w.q[i] = magnitudes ^ (negative & EACH_BYTE(0xfe));  // they are odd
    }
    w.scale[0] = read_half(shared + block + slot) * odd_scale(shared[scale + slot] >> scale_shift);
    return w;
  }
};
