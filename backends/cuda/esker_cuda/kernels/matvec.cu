// Dense matrices times a window. A block has TEAMS of GROUPS threads. A thread keeps one group of
// each input row in registers, and in each turn a team takes one weight row. The blocks of a matrix
// take neighbouring rows, so that together they read it from its start to its end.
// A warp's weights come through shared memory AHEAD turns early, so decoding overlaps the wait.
// matvec.py sizes the launch. Every instruction before the first copy shows in a kernel this short.
#define BLOCK_THREADS (TEAMS * GROUPS)
#define WOULD_SPILL (BLOCK_THREADS > 384 || (ROW_TILE > 1 && __CUDA_ARCH__ >= 1000))
#define BLOCKS_AT_ONCE (WOULD_SPILL ? 1 : 2)
#define COLUMNS (ROW_TILE == 1 ? AHEAD : 1)  // turns whose sums are dealt together
#include "staged/feed.h"
#include "team.h"
#include DECODING

#define SECTOR 32
#define SQUADS (BLOCK_THREADS / SQUAD)
// Shared memory has the decoder's tables, each warp's slots, and then each squad's sums.
#define SUMS_START (TABLE_BYTES + BLOCK_THREADS / WARP * WARP_SLOTS)

struct Matrix {
  const u8* start;
  float* out;
  int n, blocks;
};

// Memory would stand idle from here until the next kernel has started. The last blocks come first,
// since what an earlier wave fetched might be pushed out again.
DEV void prefetch_share(const u8* start, u32 bytes) {
  const u32 at = SECTOR * ((gridDim.x - 1 - BID_X) * BLOCK_THREADS + TID);
  if (at < bytes) prefetch(start + at);
}

// With `with_silu`, the first matrix's result goes through SiLU.
KERNEL(matvec, BLOCK_THREADS, const u8* next_matrix, u32 next_bytes, int rows, const u8* values,
       const float* scales, const u8* codebook, float scale, int with_silu, const u8* matrix,
       float* out, int n, int blocks, const u8* matrix2, float* out2, int n2, int blocks2,
       const u8* matrix3, float* out3, int n3, int blocks3) {
  __builtin_assume(TID >= 0 && TID < BLOCK_THREADS);
  const int first_input = ROW_TILE > 1 ? BID_Y * ROW_TILE : 0;
  Activations x[ROW_TILE];
  UNROLL for (int r = 0; r < ROW_TILE; r++) {
    const int row = r ? least(first_input + r, rows - 1) : first_input;
    x[r] = load_activations({values, scales}, row * GROUPS + TID % GROUPS);
  }
  const Tables tables(codebook);

  Matrix own = {matrix, out, n, blocks};
  int block = BID_X;
  if (MATRICES > 1 && block >= blocks) {
    block -= blocks, own = {matrix2, out2, n2, blocks2}, with_silu = 0;
    if (MATRICES > 2 && block >= blocks2) block -= blocks2, own = {matrix3, out3, n3, blocks3};
  }
  const int first_row = block * TEAMS, step = own.blocks * TEAMS;

  // Loads return in order, so no warp asks for much until all have asked for their inputs.
  Feed feed(own.start, own.n, first_row, step);
  UNROLL for (int slot = 0; slot < AHEAD; slot++) {
    feed.start_filling(slot);
    if (slot == (AHEAD - 1) / 4) SYNC();
  }
  const Decoder decode(tables, feed.start);

  // The sums lie by turn, then input row, then team, then squad.
  u32 place = kept(SUMS_START + 4 * (FIRST_DEALT * SQUADS + TID / SQUAD));
  int left = own.n - first_row;
  u32 turns_done = 0;
  do {
    float sums[SUMS] = {};
    UNROLL for (int turn = 0; turn < COLUMNS; turn++) {
      if (turn && left <= 0) break;
      const u32 slot = COLUMNS == AHEAD ? turn : turns_done++ % AHEAD;
      await_own_copies<AHEAD - 1>();
      __syncwarp();
      const auto w = decode(slot * SLOT);
      __syncwarp();
      feed.start_filling(slot);
      UNROLL for (int r = 0; r < ROW_TILE; r++) sums[turn * ROW_TILE + r] = product(w, x[r]);
      left -= step;
    }
    deal_sums(sums);
    if (STORES_DEALT) *(float*)(shared + place) = sums[0];
    place += 4 * SUMS * SQUADS;
  } while (left > 0);
  prefetch_share(next_matrix, next_bytes);

  // A thread for each result.
  const int input = first_input + TID / TEAMS % ROW_TILE;
  const int row = first_row + TID / (TEAMS * ROW_TILE) * step + TID % TEAMS;
  SYNC();
  if (row >= own.n || (ROW_TILE > 1 && input >= rows)) return;
  const float* terms = (const float*)(shared + SUMS_START) + TID * (GROUPS / SQUAD);
  float total = 0.0f;
  UNROLL for (int squad = 0; squad < GROUPS / SQUAD; squad++) total += terms[squad];
  total *= scale;
  own.out[(u64)input * own.n + row] = with_silu ? silu(total) : total;
}
