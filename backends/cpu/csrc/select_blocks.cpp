// The indexer of sparse attention: StoreBlockKeys and SelectBlocks.
#include "kernels.h"
#include "pages.h"
#include "product.h"
#include "types/floats.h"

namespace esker {
namespace {

// Rows are scored this many at a time, which bounds the workspace at any length of prompt.
constexpr int kGroupRows = 64;
constexpr int kSpanPages = 16;

class Selection {
 public:
  Selection(const esker_select_blocks& op, int rows, Scratch& scratch)
      : op_(op),
        budget_(op.width - 1),
        row_scores_(divide_up(op.context, kPageTokens) * kPageBlocks),
        scores_(scratch.take<float>(std::min(rows, kGroupRows) * row_scores_)) {}

  void run(const Launch& launch) const {
    // A prompt's rows share their passes over the keys. A window's are mostly of other sequences.
    int tile_rows = op_.is_prompt ? std::min(kGroupRows, kBatchInputs / op_.heads) : 1;
    for (int first = 0; first < launch.rows; first += kGroupRows) {
      int end = std::min(first + kGroupRows, launch.rows), most = 0;
      for (int row = first; row < end; ++row) most = std::max(most, rivals(row));
      int tiles = divide_up(end - first, tile_rows);
      launch.pool.for_each(divide_up(most, kSpanPages * kPageBlocks) * tiles, [&](int task) {
        int from = first + task % tiles * tile_rows;
        for_sequences(op_.pages, from, std::min(from + tile_rows, end), [&](int low, int high) {
          for (int i = 0; i < kSpanPages; ++i) score_page(low, high, task / tiles * kSpanPages + i);
        });
      });
      Launch{launch.pool, nullptr, end - first}.for_rows(op_.width + 8 * most,
                                                         [&](int i) { choose(first + i); });
    }
  }

 private:
  int complete(int row) const { return std::max(op_.pages.positions[row] + 1, 0) / kBlockTokens; }

  // How many blocks need a score: none while they all fit the budget.
  int rivals(int row) const { return complete(row) > budget_ ? complete(row) : 0; }

  float* scores_of(int row) const { return scores_ + row % kGroupRows * row_scores_; }

  void score_page(int first_row, int end_row, int page) const {
    int blocks = std::min(kPageBlocks, rivals(end_row - 1) - page * kPageBlocks);
    if (blocks <= 0) return;
    int sequence = op_.pages.sequences[first_row], count = (end_row - first_row) * op_.heads;
    if ((page + 1) * kPageBlocks < rivals(end_row - 1)) prefetch(sequence, page + 1);

    Input inputs[kBatchInputs];
    SlabSums products[kBatchInputs];
    for (int i = 0; i < count; ++i)
      inputs[i] = {op_.queries + (int64_t{first_row} * op_.heads + i) * op_.head_size};
    esker_matrix keys = {page_of(op_.pages, sequence, page), F16::kId, blocks, op_.head_size,
                         false};
    multiply_slab(keys, 0, inputs, count, products);

    for (int row = first_row; row < end_row; ++row) {
      const SlabSums* heads = products + (row - first_row) * op_.heads;
      for (int i = 0; i < blocks; i += kLanes) {
        Floats score = {};
        for (int head = 0; head < op_.heads; ++head)
          score += larger(load(heads[head].rows + i), Floats{});
        store(scores_of(row) + page * kPageBlocks + i, score);
      }
    }
  }

  // A page's keys are too short, and too far from the last, for the hardware to see them coming.
  void prefetch(int sequence, int page) const {
    const uint8_t* keys = page_of(op_.pages, sequence, page);
    for (size_t i = 0; i < kPageBlocks * op_.head_size * sizeof(Half); i += kCacheLine)
      __builtin_prefetch(keys + i, 0, 2);
  }

  void choose(int row) const {
    int32_t *out = op_.out + int64_t{row} * op_.width, *end = out + op_.width;
    int blocks = complete(row), position = op_.pages.positions[row];
    if (rivals(row)) {
      out = keep_best(scores_of(row), blocks, out);
    } else {
      for (int block = 0; block < blocks; ++block) *out++ = block;
    }
    if (position >= 0 && (position + 1) % kBlockTokens) *out++ = blocks;
    std::fill(out, end, -1);
  }

  // No score is negative or NaN, so their bits are in the same order as they are. The last score
  // to be kept is found bit by bit.
  int32_t* keep_best(float* scores, int count, int32_t* out) const {
    for (int i = count; i % kLanes; ++i) scores[i] = -1;
    auto above = [&](int32_t bits) {
      Ints found = {};
      for (int i = 0; i < count; i += kLanes) found -= load<Ints>(scores + i) > bits;
      return int(lane_sum(to_floats(found)));
    };
    int32_t last = 0;
    for (int32_t bit = 1 << 30; bit; bit >>= 1)
      if (above((last | bit) - 1) >= budget_) last |= bit;

    for (int block = 0, ties = budget_ - above(last); block < count; ++block) {
      int32_t bits = load<int32_t>(scores + block);
      if (bits > last || (bits == last && ties-- > 0)) *out++ = block;
    }
    return out;
  }

  const esker_select_blocks& op_;
  int budget_;
  int64_t row_scores_;
  float* scores_;
};

}  // namespace

int64_t workspace(const esker_select_blocks& op, int rows) {
  Scratch scratch;
  Selection(op, rows, scratch);
  return scratch.size();
}

void run(const esker_select_blocks& op, const Launch& launch) {
  Scratch scratch(launch.workspace);
  Selection(op, launch.rows, scratch).run(launch);
}

void run(const esker_store_block_keys& op, const Launch& launch) {
  launch.for_rows(op.head_size, [&](int64_t row) {
    int position = op.pages.positions[row];
    if (position < 0 || (position + 1) % kBlockTokens) return;
    uint8_t* page = page_of(op.pages, op.pages.sequences[row], position / kPageTokens);
    Half* key =
        reinterpret_cast<Half*>(page) + position % kPageTokens / kBlockTokens * op.head_size;
    for (int i = 0; i < op.head_size; i += kLanes)
      store_halves(key + i, load(op.keys + row * op.head_size + i));
  });
}

}  // namespace esker
