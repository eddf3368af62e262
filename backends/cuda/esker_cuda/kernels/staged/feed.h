// Copies a warp's weights into its AHEAD slots, a turn at a time. Copies are fastest when eight
// lanes take one line of memory and put it in one line of shared memory, so a slot's bytes start
// where they did in their line. matvec.py sees to it that all of a warp's turns start alike.
#pragma once
#include "staged/slots.h"

#define LINE 128
#define AT_ONCE (16 * WARP)
#define ROW_BYTES (GROUPS * WARP_BYTES / WARP)
#define COPIED (WARP_BYTES + WARP_BYTES % 16)  // a warp's bytes may start 8 into its first copy
#define SLOT ((COPIED + LINE - 1) / LINE * LINE)
#define WARP_SLOTS (AHEAD * SLOT + LINE)

// The lanes that lie before the first byte take the last ones, or else are not needed.
#define WRAPS (COPIED <= AT_ONCE)
static_assert(WRAPS || WARP_BYTES % LINE == 0 || -COPIED % (u32)AT_ONCE >= LINE - 16);

struct Feed {
  const u8* matrix;
  u32 next, end, stride;  // in the matrix
  u32 own;                // this lane's place among the bytes that are copied
  u32 target;             // its address in the first slot
  u32 start;              // of the warp's weights in that slot

  __device__ Feed(const u8* matrix, u32 n, u32 first_row, u32 rows_per_turn)
      : matrix(matrix), end(n * ROW_BYTES), stride(rows_per_turn * ROW_BYTES) {
    const u32 warp = TID / WARP, first = first_row * ROW_BYTES + warp * WARP_BYTES;
    const u32 slots = TABLE_BYTES + warp * WARP_SLOTS, lead = first % LINE & ~15;
    own = WRAPS ? (16 * LANE - lead) % AT_ONCE : 16 * LANE - lead;
    next = (first & ~15) + own;
    target = kept(shared_address(shared) + slots + lead + own);
    start = slots + first % LINE;
  }

  __device__ void start_filling(u32 slot) {
    UNROLL for (int at = 0; at < COPIED; at += AT_ONCE) {
      const bool wanted = own + at < COPIED && next + at < end;
      start_copy_if(wanted, target + slot * SLOT + at, matrix + next + at);
    }
    next = kept(next + stride);
    end_batch_of_copies();
  }
};
