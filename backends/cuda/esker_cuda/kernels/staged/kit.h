// Any type, by the kit's decoder. Its codebook is copied to the start of shared memory.
#pragma once
#include "staged/kit_product.h"

#define CODEBOOK_THREADS 128

struct Tables {
  __device__ Tables(const u8* codebook) {
    const bool takes_part = TID < CODEBOOK_THREADS && 16 * TID < TABLE_BYTES;
    UNROLL for (int at = 0; at < TABLE_BYTES; at += 16 * CODEBOOK_THREADS) {
      start_copy_if(takes_part, shared_address(shared) + at + 16 * TID, codebook + at + 16 * TID);
    }
    if (TABLE_BYTES) end_batch_of_copies();
  }
};

struct Decoder {
  u32 start;

  __device__ Decoder(Tables, u32 start) : start(start) {
    if (!TABLE_BYTES) return;
    await_own_copies<AHEAD>();
    SYNC();
  }

  __device__ Weights operator()(u32 slot) const {
    return unpack((const u8*)__builtin_assume_aligned(shared + start + slot, 8), LANE, shared);
  }
};
