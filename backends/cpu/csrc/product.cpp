#include "product.h"

#include "float_product.h"
#include "tile.h"
#include "two_bits.h"
#include "weight_types.h"

namespace esker {
namespace {

// The tile that fills the registers.
constexpr int kTileVectors = 2, kTileInputs = kRegisters == 32 ? 6 : 4;
constexpr int kPanelBytes = 20 * 1024;  // leaves room in L1 for a tile's inputs

template <class Type>
constexpr bool kIsFloat = Type::Run::kForm == Form::kFloats;

// Each count of inputs is a kernel of its own, which pays only where decoding is light.
template <class Type>
constexpr int kMostStreamed = kIsFloat<Type> || (Type::kUnrolled && kLanes > 4) ? kFewInputs : 1;

template <class Type>
ESKER_INLINE int64_t row_bytes_as(const esker_matrix& weights) {
  return weights.columns / Type::kWeights * Type::kBytes;
}

template <class Type, class RowAt>
ESKER_INLINE Blocks blocks_of(const esker_matrix& weights, int first_block, RowAt row_at) {
  int64_t row_bytes = row_bytes_as<Type>(weights);
  return {weights.data + first_block * Type::kBytes,
          [&](int lane) { return row_at(lane) * row_bytes; }};
}

// Calls use(run, block, the run's index in the block) for the next `count` blocks.
template <class Type, class Use>
ESKER_INLINE void decode(Blocks& blocks, int count, Use use) {
  constexpr int kFetches = kLanes * ((Type::kBytes + kCacheLine - 1) / kCacheLine);
  constexpr bool kFetchesByRun = Type::kUnrolled && Type::kBytes > kCacheLine;
  // Decoders jump about within a block. The hardware sees streams only if these go in order.
  auto prefetch = [&](int first, int end) ESKER_INLINE_LAMBDA {
    ESKER_UNROLL
    for (int i = first; i < end; ++i) blocks.prefetch(i % kLanes, i / kLanes);
  };
  for (int64_t block = 0; block < count; ++block, blocks.advance<Type::kBytes>()) {
    if (!kFetchesByRun && blocks.enters_line(Type::kBytes)) prefetch(0, kFetches);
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
ESKER_NOINLINE void decode_into(Blocks blocks, int count, typename Type::Run* runs) {
  decode<Type>(blocks, count, [&](const auto& run, int64_t, unsigned) ESKER_INLINE_LAMBDA {
    *runs = run;
    runs += kTileVectors;
  });
}

// A few inputs use each run straight from the registers.
template <class Type, int kInputs = kMostStreamed<Type>>
ESKER_NOINLINE void stream(Blocks blocks, int row_blocks, int steps, const Input* inputs, int count,
                           Floats* out) {
  if constexpr (kInputs > 1)
    if (count < kInputs)
      return stream<Type, kInputs - 1>(blocks, row_blocks, steps, inputs, count, out);
  if constexpr (kInputs == 1 && Type::kId == Q2_0::kId)
    return stream_two_bits(blocks, row_blocks, steps, inputs->interleaved, out);
  Input whole[kInputs];
  std::copy_n(inputs, kInputs, whole);
  for (Blocks lanes = blocks; steps > 0; --steps, out += kInputs) {
    Tile<Floats, kInputs, 1> sums = {};
    decode<Type>(lanes, row_blocks,
                 [&](const auto& run, int64_t block, unsigned index) ESKER_INLINE_LAMBDA {
                   Input rest[kInputs];
                   ESKER_UNROLL
                   for (int i = 0; i < kInputs; ++i)
                     rest[i] = whole[i].template after<Type::kWeights>(block);
                   accumulate(&run, rest, index, sums);
                 });
    for_tile<kInputs, 1>([&](int i, int) ESKER_INLINE_LAMBDA { out[i] = sums.at[i][0]; });
  }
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
      if (count) add_to<std::max(kInputs - 2, 1)>(inputs, count, out, ahead);
  }
};

template <class Type>
ESKER_NOINLINE void multiply_panels(const esker_matrix& weights, int first_row, const Input* inputs,
                                    int count, SlabSums* out) {
  using Run = typename Type::Run;
  constexpr int kPanelBlocks = Panel<Run>::kCapacity / Type::kRuns,
                kTileRows = kTileVectors * kLanes;
  int blocks = weights.columns / Type::kWeights, tiles = (count + kTileInputs - 1) / kTileInputs;

  Panel<Run> panel;
  for (int row = first_row; row < std::min(first_row + kSlabRows, weights.rows); row += kTileRows) {
    for (int first = 0; first < blocks; first += kPanelBlocks) {
      int end = std::min(first + kPanelBlocks, blocks);
      panel.first_vector = (row - first_row) / kLanes;
      panel.first_run = first * Type::kRuns;
      panel.end_run = end * Type::kRuns;
      ESKER_LOOP
      for (int v = 0; v < kTileVectors; ++v) {
        auto row_at = [&](int lane) { return std::min(row + v * kLanes + lane, weights.rows - 1); };
        decode_into<Type>(blocks_of<Type>(weights, first, row_at), end - first, panel.runs[0] + v);
      }

      // As much of the next tile's rows as this panel is of its own.
      int64_t next_block = int64_t{row + kTileRows} * blocks + kTileRows * first;
      panel.add_to(inputs, count, out,
                   Trickle(uintptr_t(weights.data) + next_block * Type::kBytes,
                           kTileRows * (end - first) * Type::kBytes, tiles));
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

template <class Type>
void decode_blocks(const uint8_t* row, int blocks, float scale, float* out) {
  for (int first = 0; first < blocks; first += kLanes) {
    typename Type::Run runs[Type::kRuns * kTileVectors];
    int count = std::min(kLanes, blocks - first);
    Blocks lanes(row + first * Type::kBytes,
                 [&](int lane) { return std::min(lane, count - 1) * Type::kBytes; });
    decode_into<Type>(lanes, 1, runs);
    spread(runs, Type::kRuns, count, scale, out + first * Type::kWeights);
  }
}

template <class Type>
void widen_floats(const uint8_t* row, int width, float scale, float* out) {
  constexpr int kSize = Type::kBytes / Type::kWeights;
  for_vectors(width, [&](Columns columns) ESKER_INLINE_LAMBDA {
    uint8_t padded[kLanes * kSize] = {};
    std::memcpy(padded, row + columns.first * kSize, columns.count * kSize);
    columns.store(out, scale * Type::load_row(padded));
  });
}

}  // namespace

void decode_row(const esker_matrix& weights, int64_t row, float scale, float* out) {
  with_type(weights.type, [&](auto type) {
    using Type = decltype(type);
    int blocks = weights.columns / Type::kWeights;
    const uint8_t* first = weights.data + row * row_bytes_as<Type>(weights);
    if constexpr (kIsFloat<Type>) {
      widen_floats<Type>(first, weights.columns, scale, out);
    } else {
      decode_blocks<Type>(first, blocks, scale, out);
    }
  });
}

void multiply_slab(const esker_matrix& weights, int first_row, const Input* inputs, int count,
                   SlabSums* sums) {
  with_type(weights.type, [&](auto type) {
    using Type = decltype(type);
    if constexpr (kIsFloat<Type>) {
      int vectors = std::min(kSlabVectors, (weights.rows - first_row + kLanes - 1) / kLanes);
      FloatProduct<Type>(weights, vectors, [&](int i) {
        return std::min(first_row + i, weights.rows - 1);
      }).multiply(inputs, count, [&](int i, int v) { return sums[i].rows + v * kLanes; });
    } else {
      multiply_panels<Type>(weights, first_row, inputs, count, sums);
    }
  });
}

int64_t row_bytes_of(const esker_matrix& weights) {
  int64_t bytes = 0;
  with_type(weights.type, [&](auto type) { bytes = row_bytes_as<decltype(type)>(weights); });
  return bytes;
}

int most_streamed_inputs(int id) {
  int most = 0;
  with_type(id, [&](auto type) { most = kMostStreamed<decltype(type)>; });
  return most;
}

void multiply_streams(const esker_matrix& weights, int first, int steps, const Input* inputs,
                      int count, Floats* sums) {
  auto row_at = [&, streams = Streams(weights.rows)](int lane) {
    return streams.start(lane) + first;
  };
  with_type(weights.type, [&](auto type) {
    using Type = decltype(type);
    if constexpr (kIsFloat<Type>) {
      for (int step = 0; step < steps; ++step)
        FloatProduct<Type>(weights, 1, [&](int lane) {
          return row_at(lane) + step;
        }).multiply(inputs, count, [&](int i, int) { return sums + step * count + i; });
    } else {
      for (int i = 0; i < count; ++i)
        fetch(inputs[i].blocks_in(Type::Run::kForm), weights.columns / Int8Block::kLength);
      stream<Type>(blocks_of<Type>(weights, 0, row_at), weights.columns / Type::kWeights, steps,
                   inputs, count, sums);
    }
  });
}

}  // namespace esker
