// What matvec.cu asks of a decoder. A warp's slot has its 32 groups of one turn, as stored.
//   Tables(codebook)              starts to load, before the weights are asked for
//   Decoder(tables, start)        for a warp whose first slot's bytes begin there; may SYNC
//   decoder(slot)                 this lane's weights, from the slot that many bytes on
//   load_activations(in, group)   what they meet, for a lane at that place in the input
//   product(weights, activations)
#pragma once

extern __shared__ __align__(128) unsigned char shared[];

// The kit's reads go to shared memory, which the compiler sees only while a pointer stays one.
#define READ(pointer) (*(pointer))
#define WORD_START(pointer) ((pointer) - ((u32)(u64)(pointer) & 3))
#include "copies.h"
#include "dot.h"

// The compiler would work it out again at each use.
DEV u32 kept(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Bits that start anywhere, at the same place in each slot.
struct Field {
  u32 word, shift;

  __device__ Field(u32 byte, u32 skip = 0)
      : word(kept(byte & ~3)), shift(kept(8 * (byte & 3) + skip)) {}

  __device__ void read(u32 slot, u32* words, int count) const {
    const u32* from = (const u32*)(shared + word + slot);
    UNROLL for (int i = 0; i < count; i++) words[i] = __funnelshift_r(from[i], from[i + 1], shift);
  }
};
