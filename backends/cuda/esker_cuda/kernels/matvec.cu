// Quantised matrices times a window. A thread keeps one group of each input row in registers, and
// walks down the matrix. Its warp's weights come through shared memory AHEAD turns early, in whole
// lines however the type packs them, so that decoding overlaps the wait for memory.
// matvec.py sizes the launch. Every instruction before the first copy shows in a kernel this short.

// The decoders read shared memory, which the compiler sees only while a pointer stays a pointer.
#define READ(pointer) (*(pointer))
#define WORD_START(pointer) ((pointer) - ((u32)(u64)(pointer) & 3))
#define BLOCKS_AT_ONCE (ROW_TILE > 1 && __CUDA_ARCH__ >= 1000 ? 1 : 2)  // or those would spill
#define COLUMNS 1
#include "copies.h"
#include "team.h"

#define MOST_THREADS 384
#define CODEBOOK_THREADS 128
#define ADDERS 4  // lanes that share the last additions of a result

// The codebook, then AHEAD slots for each warp, then the sums of each squad in each turn.
extern __shared__ ALIGNED(16) u8 shared[];

// The compiler would work it out again at each use.
DEV u32 kept(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

// A warp's 32 groups take WARP_BYTES in each turn, and may start 8 bytes into its first copy.
struct Feed {
  const u8* next;  // this lane's first bytes of the next turn
  int left;        // from there to the end of the block's rows
  u32 stride, target, lane;

  __device__ void start_filling(u32 slot) {
    UNROLL for (int at = 0; at < SLOT_BYTES; at += 16 * WARP) {
      const bool fits = at + 16 * WARP <= SLOT_BYTES || 16 * lane < SLOT_BYTES - at;
      start_copy_if(fits && at < left, target + slot * SLOT_BYTES + at, next + at);
    }
    end_batch_of_copies();
    next += stride, left -= stride;
  }
};

DEV void start_copying_codebook(const u8* codebook, u32 target, u32 thread) {
  const bool takes_part = thread < CODEBOOK_THREADS && 16 * thread < CODEBOOK_BYTES;
  UNROLL for (int at = 0; at < CODEBOOK_BYTES; at += 16 * CODEBOOK_THREADS) {
    start_copy_if(takes_part, target + at + 16 * thread, codebook + at + 16 * thread);
  }
  end_batch_of_copies();
}

// ADDERS neighbours call this together.
DEV float add_up(const float* terms, u32 count, u32 thread) {
  float total = 0.0f;
  UNROLL_BY(1) for (u32 first = thread % ADDERS; first < count; first += 6 * ADDERS) {
    UNROLL for (int i = 0; i < 6 * ADDERS; i += ADDERS) {
      if (first + i < count) total += terms[first + i];
    }
  }
  return lane_sum(total, ADDERS);
}

// A block has `teams` of `groups` threads, and takes `per_block` weight rows, `teams` in each turn.
// `inverse` is 2^16 / groups, rounded up. The first matrix has `blocks`, and the second `blocks2`.
KERNEL(matvec, MOST_THREADS, const u8* matrix, int n, int blocks, u32 per_block, u32 row_bytes,
       u32 turn_bytes, u32 groups, u32 inverse, u32 teams, const u8* values, const float* scales,
       const u8* codebook, float* out, int rows, float scale, int with_silu, const u8* matrix2,
       float* out2, int n2, int blocks2, const u8* matrix3, float* out3, int n3) {
  const u32 thread = TID, warp = thread / WARP, lane = thread % WARP, threads = blockDim.x;
  int block = BID_X;
  if (block >= blocks) {
    block -= blocks, matrix = matrix2, out = out2, n = n2, with_silu = 0;
    if (block >= blocks2) block -= blocks2, matrix = matrix3, out = out3, n = n3;
  }
  const u32 first = block * per_block;
  const int height = least(per_block, n - first), first_row = ROW_TILE > 1 ? BID_Y * ROW_TILE : 0;

  const u32 skew = warp * WARP_BYTES % 16, start = warp * WARP_BYTES - skew + 16 * lane;
  const u32 base = kept(shared_address(shared)), slots = CODEBOOK_BYTES + warp * AHEAD * SLOT_BYTES;
  Feed feed = {matrix + ((u64)first * row_bytes + start), (int)(height * row_bytes - start),
               turn_bytes, kept(base + slots + 16 * lane), lane};
  if (CODEBOOK_BYTES) start_copying_codebook(codebook, base, thread);
  feed.start_filling(0);
  const Operands in = {values, scales};
  const u32 group = thread - (thread * inverse >> 16) * groups;
  Inputs x[ROW_TILE];
  UNROLL for (int r = 0; r < ROW_TILE; r++) {
    x[r] = load_inputs(in, (r ? least(first_row + r, rows - 1) : first_row) * groups + group);
  }
  UNROLL for (int slot = 1; slot < AHEAD; slot++) feed.start_filling(slot);
  if (CODEBOOK_BYTES) {
    await_own_copies<AHEAD>();
    SYNC();
  }

  // The sums lie by input row, then weight row, then squad.
  const u32 partials = CODEBOOK_BYTES + threads / WARP * AHEAD * SLOT_BYTES;
  const u32 terms = groups / SQUAD, turn_sums = kept(4 * (threads / SQUAD));
  u32 place = kept(partials + 4 * (FIRST_DEALT * per_block * terms + thread / SQUAD));
  for (int left = height; left > 0;) {
    UNROLL_BY((ROW_TILE > 1 ? 1 : AHEAD)) for (int slot = 0; slot < AHEAD && left > 0; slot++) {
      await_own_copies<AHEAD - 1>();
      __syncwarp();
      const void* arrived = __builtin_assume_aligned(shared + slots + slot * SLOT_BYTES + skew, 8);
      const Weights w = unpack((const u8*)arrived, lane, shared);
      __syncwarp();
      feed.start_filling(slot);

      float sums[ROW_TILE];
      UNROLL for (int r = 0; r < ROW_TILE; r++) sums[r] = multiply_add(w, x[r], 0.0f);
      deal_sums(sums);
      if (STORES_DEALT) *(float*)(shared + place) = sums[0];
      place += turn_sums, left -= teams;
    }
  }
  SYNC();

  if (warp * (WARP / ADDERS) >= height) return;
  const u32 column = least(thread / ADDERS, height - 1);
  UNROLL for (int r = 0; r < ROW_TILE; r++) {
    if (r && first_row + r >= rows) break;
    const float* sums = (const float*)(shared + partials) + (r * per_block + column) * terms;
    const float total = scale * add_up(sums, terms, thread);
    if (thread == ADDERS * column) {
      out[(u64)(first_row + r) * n + first + column] = with_silu ? silu(total) : total;
    }
  }
}
