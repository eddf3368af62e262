#include "product.h"

#include "weight_types.h"

namespace esker {
namespace {

// The tile of sums that fills the registers: vectors of weight rows, by inputs.
constexpr int kTileVectors = 2, kTileInputs = kRegisters == 32 ? 6 : 4;
constexpr int kPanelBytes = 20 * 1024;  // leaves room in L1 for a tile's inputs
constexpr int kCacheLine = 64;
constexpr int kPrefetchLead = 1024;

// Adds the products of the run that starts at `column` to a tile of sums.
template <int kVectors, int kInputs>
ESKER_INLINE void accumulate(const FloatRun* runs, const Input* inputs, size_t column,
                             Floats (&sums)[kInputs][kVectors]) {
  ESKER_UNROLL
  for (int k = 0; k < FloatRun::kLength; ++k) {
    ESKER_UNROLL
    for (int i = 0; i < kInputs; ++i) {
      Floats x = splat(inputs[i].floats[column + k]);
      ESKER_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[i][v] = fma(runs[v].weights[k], x, sums[i][v]);
    }
  }
}

template <int kVectors, int kInputs, class Run>
ESKER_INLINE void accumulate(const Run* runs, const Input* inputs, size_t column,
                             Floats (&sums)[kInputs][kVectors]) {
  constexpr int kLength = Run::kLength, kLargest = Run::kLargest, kWords = kLength / 4;
  constexpr bool kSplit = 2 * 127 * kLargest > kPartialLimit;
  constexpr int kSafeWords = std::min(kWords, kPartialLimit / (2 * 127 * (kSplit ? 15 : kLargest)));
  size_t block = column / Int8Block::kLength, start = column % Int8Block::kLength;

  Ints dots[kInputs][kVectors] = {};
  ESKER_UNROLL
  for (int plane = 0; plane <= kSplit; ++plane) {
    ESKER_UNROLL
    for (int first = 0; first < kWords; first += kSafeWords) {
      PartialDot partial[kInputs][kVectors] = {};
      ESKER_UNROLL
      for (int k = first; k < first + kSafeWords; ++k) {
        ESKER_UNROLL
        for (int i = 0; i < kInputs; ++i) {
          Words x = Words{} + load<uint32_t>(inputs[i].blocks[block].codes + start + 4 * k);
          ESKER_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            Words codes = runs[v].codes.words[k];
            if (kSplit) codes = codes >> 4 * plane & 0x0F0F0F0F;
            partial[i][v] = add_products(partial[i][v], codes, x);
            hold_in_register(partial[i][v]);
          }
        }
      }
      ESKER_UNROLL
      for (int i = 0; i < kInputs; ++i) {
        ESKER_UNROLL
        for (int v = 0; v < kVectors; ++v) dots[i][v] += total(partial[i][v]) * (plane ? 16 : 1);
      }
    }
  }

  ESKER_UNROLL
  for (int i = 0; i < kInputs; ++i) {
    const Int8Block& x = inputs[i].blocks[block];
    Floats x_sum = splat(kLength == Int8Block::kLength ? x.sum : x.half_sums[start / 16]);
    ESKER_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[i][v] = fma(runs[v].weigh(to_floats(dots[i][v]), x_sum), splat(x.scale), sums[i][v]);
    }
  }
}

// Calls use(run, column) for the columns from `begin` to `end` of a vector of rows. Meanwhile it
// prefetches as many bytes from `rows_ahead` rows on, in the order in which they lie in memory.
template <class Type, class Use>
ESKER_INLINE void decode_rows(const esker_matrix& weights, int row, size_t begin, size_t end,
                              int rows_ahead, Use use) {
  constexpr int kRunBytes = kLanes * Type::kBytes * Type::Run::kLength / Type::kWeights;
  int64_t row_bytes = int64_t{weights.columns} / Type::kWeights * Type::kBytes;
  int64_t skipped = begin / Type::kWeights * Type::kBytes;
  row = std::min(row, weights.rows - 1);
  const uint8_t* first = weights.data + row * row_bytes;
  Blocks blocks(first + skipped, row_bytes, weights.rows - row);
  uintptr_t ahead = uintptr_t(first) + rows_ahead * row_bytes + kLanes * skipped + kPrefetchLead;

  for (size_t block = begin / Type::kWeights; block < end / Type::kWeights; ++block) {
    size_t column = block * Type::kWeights;
    Type::decode(blocks, [&](const typename Type::Run& run) ESKER_INLINE_LAMBDA {
      ESKER_UNROLL
      for (int i = 0; i < kRunBytes; i += kCacheLine) __builtin_prefetch((const void*)(ahead + i));
      ahead += kRunBytes;
      use(run, column);
      column += run.kLength;
    });
    blocks.advance(Type::kBytes);
  }
}

// One input uses each run straight from the registers.
template <class Type>
void multiply_one(const esker_matrix& weights, int row, Input input, float* out) {
  Floats sums[1][1] = {};
  decode_rows<Type>(weights, row, 0, weights.columns, kLanes,
                    [&](const auto& run, size_t column)
                        ESKER_INLINE_LAMBDA { accumulate(&run, &input, column, sums); });
  store(out, sums[0][0]);
}

// Some columns of a tile's rows, decoded once for many inputs.
template <class Run>
struct Panel {
  static constexpr int kCapacity = kPanelBytes / (kTileVectors * sizeof(Run));

  Run runs[kCapacity][kTileVectors];
  size_t begin, end;  // columns
  int slab_row;

  template <int kInputs = kTileInputs>
  __attribute__((noinline)) void add_to(const Input* inputs, int count, SlabSums* out) const {
    for (; count >= kInputs; count -= kInputs, inputs += kInputs, out += kInputs) {
      Floats sums[kInputs][kTileVectors];
      for (int i = 0; i < kInputs; ++i)
        for (int v = 0; v < kTileVectors; ++v)
          sums[i][v] = begin ? load(out[i].rows + slab_row + v * kLanes) : Floats{};
      const Run(*run)[kTileVectors] = runs;
      for (size_t column = begin; column < end; column += Run::kLength)
        accumulate(*run++, inputs, column, sums);
      for (int i = 0; i < kInputs; ++i)
        for (int v = 0; v < kTileVectors; ++v)
          store(out[i].rows + slab_row + v * kLanes, sums[i][v]);
    }
    if constexpr (kInputs > 1)
      if (count) add_to<kInputs / 2>(inputs, count, out);
  }
};

template <class Type>
void multiply_many(const esker_matrix& weights, int row, const Input* inputs, int count,
                   SlabSums* sums) {
  using Run = typename Type::Run;
  constexpr size_t kColumns =
      Panel<Run>::kCapacity * Run::kLength / Type::kWeights * Type::kWeights;
  static_assert(kColumns > 0);
  Panel<Run> panel;
  panel.slab_row = row % kSlabRows;
  for (panel.begin = 0; panel.begin < size_t(weights.columns); panel.begin = panel.end) {
    panel.end = std::min<size_t>(panel.begin + kColumns, weights.columns);
#pragma GCC unroll 1
    for (int v = 0; v < kTileVectors; ++v) {
      Run(*next)[kTileVectors] = panel.runs;
      decode_rows<Type>(weights, row + v * kLanes, panel.begin, panel.end, kTileVectors * kLanes,
                        [&](const Run& run, size_t) ESKER_INLINE_LAMBDA { (*next++)[v] = run; });
    }
    panel.add_to(inputs, count, sums);
  }
}

}  // namespace

void multiply(const esker_matrix& weights, int slab, const Input* inputs, int count,
              SlabSums* sums) {
  int first = slab * kSlabRows, end = std::min(first + kSlabRows, weights.rows);
  with_type(weights.type, [&](auto type) {
    using Type = decltype(type);
    if (count == 1) {
      for (int row = first; row < end; row += kLanes)
        multiply_one<Type>(weights, row, *inputs, sums->rows + row - first);
    } else {
      for (int row = first; row < end; row += kTileVectors * kLanes)
        multiply_many<Type>(weights, row, inputs, count, sums);
    }
  });
}

}  // namespace esker
