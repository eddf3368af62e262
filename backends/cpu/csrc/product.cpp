#include "product.h"

#include "float_product.h"
#include "tile.h"
#include "weight_types.h"

namespace esker {
namespace {

// The tile that fills the registers.
constexpr int kTileVectors = 2, kTileInputs = kRegisters == 32 ? 6 : 4;
constexpr int kPanelBytes = 20 * 1024;  // leaves room in L1 for a tile's inputs

constexpr int kPrefetchLead = 320;

template <class Type>
ESKER_INLINE Blocks blocks_of(const esker_matrix& weights, Slab slab, int vector, int first_block) {
  int64_t row_bytes = weights.columns / Type::kWeights * Type::kBytes;
  return {weights.data + first_block * Type::kBytes,
          [&](int lane) { return std::min(slab.row(vector, lane), weights.rows - 1) * row_bytes; }};
}

// Calls use(run, block, the run's index in the block) for the next `count` blocks.
template <class Type, class Use>
ESKER_INLINE void decode(Blocks blocks, int count, Use use) {
  constexpr int kFetches = kLanes * ((Type::kBytes + kCacheLine - 1) / kCacheLine);
  constexpr bool kFetchesByRun = Type::kUnrolled && Type::kBytes > kCacheLine;
  constexpr int kLineBlocks = std::max(1, kCacheLine / Type::kBytes);
  // Decoders jump about within a block. The hardware sees streams only if these go in order.
  auto prefetch = [&](int first, int end) ESKER_INLINE_LAMBDA {
    ESKER_UNROLL
    for (int i = first; i < end; ++i)
      blocks.prefetch(i % kLanes, kPrefetchLead + i / kLanes * kCacheLine);
  };
  for (int64_t block = 0, due = 0; block < count; ++block, blocks.advance(Type::kBytes)) {
    if (!kFetchesByRun && block == due) {
      prefetch(0, kFetches);
      due += kLineBlocks;
    }
    unsigned index = 0;
    Type::decode(blocks, [&](const auto& run) ESKER_INLINE_LAMBDA {
      if constexpr (kFetchesByRun)
        prefetch(index * kFetches / Type::kRuns, (index + 1) * kFetches / Type::kRuns);
      use(run, block, index++);
    });
  }
}

// The runs go to every kTileVectors-th place of `runs`.
template <class Type>
ESKER_NOINLINE void decode_into(const Blocks& blocks, int count, typename Type::Run* runs) {
  decode<Type>(blocks, count, [&](const auto& run, int64_t, unsigned) ESKER_INLINE_LAMBDA {
    *runs = run;
    runs += kTileVectors;
  });
}

// One input uses each run straight from the registers.
template <class Type>
ESKER_NOINLINE void multiply_one(const esker_matrix& weights, Slab slab, Input input,
                                 SlabSums& out) {
  for (int v = 0; v < slab.vectors; ++v) {
    Tile<Floats, 1, 1> sums = {};
    decode<Type>(blocks_of<Type>(weights, slab, v, 0), weights.columns / Type::kWeights,
                 [&](const auto& run, int64_t block, unsigned index) ESKER_INLINE_LAMBDA {
                   Input rest = input.after<Type::kWeights>(block);
                   accumulate(&run, &rest, index, sums);
                 });
    store(out.rows + v * kLanes, sums);
  }
}

template <class Type>
ESKER_NOINLINE void multiply_floats(const esker_matrix& weights, Slab slab, const Input* inputs,
                                    int count, SlabSums* out) {
  for (int v = 0; v < slab.vectors; ++v)
    FloatProduct<Type>(weights, slab, v).multiply(inputs, count, [&](int i) {
      return out[i].rows + v * kLanes;
    });
}

// Fetches some memory into L2, a part at each step of work that leaves the bus idle.
class Trickle {
 public:
  Trickle(uintptr_t start, int64_t bytes, int steps) : next_(start), step_bytes_(bytes / steps) {}

  ESKER_INLINE void step() {
    for (int64_t i = 0; i < step_bytes_; i += kCacheLine)
      __builtin_prefetch(reinterpret_cast<void*>(next_ + i), 0, 2);
    next_ += step_bytes_;
  }

 private:
  uintptr_t next_;
  int64_t step_bytes_;
};

// Some runs of a tile's rows, decoded into L1 once for many inputs.
template <class Run>
struct Panel {
  static constexpr int kCapacity = kPanelBytes / (kTileVectors * sizeof(Run));

  Run runs[kCapacity][kTileVectors];
  size_t first_run, end_run;
  int first_vector;

  template <int kInputs = kTileInputs>
  ESKER_NOINLINE void add_to(const Input* inputs, int count, SlabSums* out, Trickle ahead) const {
    for (; count >= kInputs; count -= kInputs, inputs += kInputs, out += kInputs) {
      ahead.step();
      auto place = [&](int i, int v) { return out[i].rows + (first_vector + v) * kLanes; };
      Tile<Floats, kInputs, kTileVectors> sums = {};
      if (first_run)
        for_tile<kInputs, kTileVectors>(
            [&](int i, int v) ESKER_INLINE_LAMBDA { sums.at[i][v] = load(place(i, v)); });
      for (size_t index = first_run; index < end_run; ++index)
        accumulate(runs[index - first_run], inputs, index, sums);
      for_tile<kInputs, kTileVectors>(
          [&](int i, int v) ESKER_INLINE_LAMBDA { store(place(i, v), sums.at[i][v]); });
    }
    if constexpr (kInputs > 1)
      if (count) add_to<kInputs / 2>(inputs, count, out, ahead);
  }
};

template <class Type>
ESKER_NOINLINE void multiply_many(const esker_matrix& weights, Slab slab, const Input* inputs,
                                  int count, SlabSums* out) {
  using Run = typename Type::Run;
  constexpr int kPanelBlocks = Panel<Run>::kCapacity / Type::kRuns,
                kTileRows = kTileVectors * kLanes;
  int blocks = weights.columns / Type::kWeights, tiles = (count + kTileInputs - 1) / kTileInputs;

  Panel<Run> panel;
  for (int vector = 0; vector < slab.vectors; vector += kTileVectors) {
    for (int first = 0; first < blocks; first += kPanelBlocks) {
      int end = std::min(first + kPanelBlocks, blocks);
      panel.first_vector = vector;
      panel.first_run = first * Type::kRuns;
      panel.end_run = end * Type::kRuns;
      ESKER_LOOP
      for (int v = 0; v < kTileVectors; ++v)
        decode_into<Type>(blocks_of<Type>(weights, slab, vector + v, first), end - first,
                          panel.runs[0] + v);

      // As much of the next tile's rows as this panel is of its own.
      int64_t next_block = int64_t{slab.row(vector) + kTileRows} * blocks + kTileRows * first;
      int64_t bytes = slab.lane_step == 1 ? kTileRows * (end - first) * Type::kBytes : 0;
      panel.add_to(inputs, count, out,
                   Trickle(uintptr_t(weights.data) + next_block * Type::kBytes, bytes, tiles));
    }
  }
}

// Lane i of the runs is the i-th of `blocks` consecutive blocks.
template <class Run>
ESKER_NOINLINE void spread(const Run* runs, int block_runs, int blocks, float scale, float* out) {
  for (int run = 0; run < block_runs; ++run) {
    ESKER_LOOP
    for (int i = 0; i < Run::kLength; ++i) {
      float values[kLanes];
      store(values, scale * runs[run * kTileVectors].at(i));
      ESKER_LOOP
      for (int lane = 0; lane < blocks; ++lane)
        out[(lane * block_runs + run) * Run::kLength + i] = values[lane];
    }
  }
}

}  // namespace

void decode_row(const esker_matrix& weights, int64_t row, float scale, float* out) {
  with_type(weights.type, [&](auto type) {
    using Type = decltype(type);
    int blocks = weights.columns / Type::kWeights;
    for (int first = 0; first < blocks; first += kLanes) {
      typename Type::Run runs[Type::kRuns * kTileVectors];
      int count = std::min(kLanes, blocks - first);
      Blocks lanes(weights.data + (row * blocks + first) * Type::kBytes,
                   [&](int lane) { return std::min(lane, count - 1) * Type::kBytes; });
      decode_into<Type>(lanes, 1, runs);
      spread(runs, Type::kRuns, count, scale, out + first * Type::kWeights);
    }
  });
}

void multiply(const esker_matrix& weights, Slab slab, const Input* inputs, int count,
              SlabSums* sums) {
  with_type(weights.type, [&](auto type) {
    using Type = decltype(type);
    if constexpr (Type::Run::kForm == Form::kFloats) {
      if (count <= kWindowRows) return multiply_floats<Type>(weights, slab, inputs, count, sums);
    } else {
      if (count == 1) return multiply_one<Type>(weights, slab, *inputs, *sums);
    }
    multiply_many<Type>(weights, slab, inputs, count, sums);
  });
}

}  // namespace esker
