// ExpertRows. A route is one choice of one row: row * top_k + choice. Routes are grouped by
// expert, so that its weights are read once, and each expert is spread over all threads.
#include <atomic>
#include <chrono>
#include <new>
#include <utility>

#include "input_rows.h"
#include "parts.h"
#include "weight_types.h"

namespace esker {
namespace {

enum Role { kGate, kUp, kDown };

// Every thread waits for the input, so several round it. This many blocks are whole cache lines.
constexpr int kPieceBlocks = 16;

// Up to kBatchInputs of one expert's routes.
struct alignas(kCacheLine) Batch {
  int32_t expert, first, count;
  std::atomic<int> parts_done = 0;  // of its gates and ups
  std::atomic<int> inner_pending = 1;
};

// gates = silu(gates) * ups, for a whole number of vectors.
void apply_gates(float* gates, const float* ups, int count) {
  for (int i = 0; i < count; i += kLanes) {
    Floats gate = load(gates + i);
    store(gates + i, gate / (1 + exp(-gate)) * load(ups + i));
  }
}

// Shows that a slow job advances. In a quick one, threads would only fight over the counter.
class Progress {
 public:
  explicit Progress(volatile int32_t* counter) : counter_(counter) {
    if (counter) slow_from_ = Clock::now() + std::chrono::milliseconds(1), advance();
  }

  void note() const {
    if (counter_ && Clock::now() > slow_from_) advance();
  }

 private:
  using Clock = std::chrono::steady_clock;

  void advance() const { __atomic_fetch_add(counter_, 1, __ATOMIC_RELAXED); }

  volatile int32_t* counter_;
  Clock::time_point slow_from_;
};

// Tasks that call step(sweep, first, end), where each sweep is over all of a matrix's parts.
template <class Step>
auto by_sweeps(int parts, const Progress& progress, Step step) {
  auto share = [step, &progress](int sweep, int first, int end) {
    step(sweep, first, end);
    progress.note();
  };
  return [=](int first, int end) { for_shares(first, end, [&](int) { return parts; }, share); };
}

class Experts {
 public:
  Experts(const esker_expert_rows& op, int rows, Scratch& scratch)
      : op_(op),
        route_count_(rows * op.top_k),
        inner_width_(divide_up(op.width, kSlabRows) * kSlabRows),
        ends_(scratch.take<int32_t>(op.experts)),
        routes_(scratch.take<int32_t>(route_count_)),
        batches_(scratch.take<Batch>(most_batches())),
        gates_(scratch.take<float>(float_routes() * inner_width_)),
        ups_(scratch.take<float>(float_routes() * inner_width_)),
        x_(op.x, op.hidden, rows, form(kGate) | form(kUp), op.wide, scratch),
        inner_(gates_, inner_width_, route_count_, form(kDown), op.wide, scratch) {}

  void run(const Launch& launch) const {
    int batch_count = group_routes();
    if (batch_count == 0) return;
    const Progress progress(launch.progress);
    const Batch& last = batches_[batch_count - 1];
    const int inputs = divide_up(last.first + last.count, batch_count);
    const bool in_slabs = inputs > kFewInputs && inner_.is_quantized();
    const int passes = in_slabs ? 1 : 2;
    const int inner_parts = parts_of(op_.width), out_parts = parts_of(op_.hidden);

    const int row_pieces = divide_up(x_.term_blocks(), kPieceBlocks);
    alignas(kCacheLine) std::atomic<int> pieces_left = launch.rows * row_pieces;
    auto quantize = [&](int first, int end) {
      for (int piece = first; piece < end; ++piece) {
        int start = piece % row_pieces * kPieceBlocks;
        x_.quantize_blocks(piece / row_pieces, start,
                           std::min(start + kPieceBlocks, x_.term_blocks()));
      }
      pieces_left -= end - first;
    };
    auto raise = by_sweeps(inner_parts, progress, [&](int sweep, int first, int end) {
      Batch& batch = batches_[sweep / passes];
      const Product product = gate_or_up(batch, Role(sweep % passes));
      product.await_inputs(first, pieces_left);
      if (in_slabs) {
        for_slabs(op_.width, first, end, [&](int row) { gate_and_up(batch, row); });
      } else {
        product.compute_parts(first, end);
      }
      if ((batch.parts_done += end - first) < passes * inner_parts) return;
      if (!in_slabs) activate(batch);
      batch.inner_pending = 0;
    });
    auto lower = by_sweeps(out_parts, progress, [&](int sweep, int first, int end) {
      const Batch& batch = batches_[sweep];
      const Product product = down(batch);
      product.await_inputs(first, batch.inner_pending);
      product.compute_parts(first, end);
    });
    launch.pool.for_phases({
        {pieces_left, 1, quantize},
        {batch_count * passes * inner_parts, least_parts(op_.hidden, inputs), raise},
        {batch_count * out_parts, least_parts(op_.width, inputs), lower},
    });
  }

 private:
  Form form(Role role) const { return form_of(op_.types[role]); }

  int most_batches() const { return op_.experts + route_count_ / kBatchInputs; }

  // How many routes' gates and ups can be held as floats. A long prompt's would not stay in cache.
  int64_t float_routes() const {
    return form(kDown) == Form::kFloats ? route_count_
                                        : std::min(route_count_, kFewInputs * most_batches());
  }

  bool is_present(int expert) const {
    return expert >= 0 && expert < op_.experts && op_.table[3 * expert];
  }

  esker_matrix matrix(int expert, Role role) const {
    auto data = reinterpret_cast<const uint8_t*>(op_.table[3 * expert + role]);
    if (role == kDown) return {data, op_.types[role], op_.hidden, op_.width, op_.wide};
    return {data, op_.types[role], op_.width, op_.hidden, op_.wide};
  }

  // A counting sort of the routes by expert. Returns the number of batches.
  int group_routes() const {
    std::fill_n(ends_, op_.experts, 0);
    for (int route = 0; route < route_count_; ++route)
      if (is_present(op_.ids[route])) ++ends_[op_.ids[route]];

    int batches = 0;
    for (int expert = 0, first = 0; expert < op_.experts; ++expert) {
      if (ends_[expert] == 0) continue;
      int left = std::exchange(ends_[expert], first);
      for (int parts = divide_up(left, kBatchInputs); parts > 0; --parts) {
        int count = divide_up(left, parts);
        new (batches_ + batches++) Batch{expert, first, count};
        first += count;
        left -= count;
      }
    }

    for (int route = 0; route < route_count_; ++route)
      if (is_present(op_.ids[route])) routes_[ends_[op_.ids[route]]++] = route;
    return batches;
  }

  Input x_of(const Batch& batch, int i) const { return x_[routes_[batch.first + i] / op_.top_k]; }

  Product gate_or_up(const Batch& batch, Role role) const {
    auto input = [&](int i) { return x_of(batch, i); };
    auto out = [&](int64_t i) {
      return (role == kGate ? gates_ : ups_) + (batch.first + i) * inner_width_;
    };
    return {matrix(batch.expert, role), 1, batch.count, input, out};
  }

  void activate(const Batch& batch) const {
    for (int64_t at = batch.first; at < batch.first + batch.count; ++at) {
      float *gates = gates_ + at * inner_width_, *ups = ups_ + at * inner_width_;
      fetch<true>(gates, inner_width_);
      fetch(ups, inner_width_);
      apply_gates(gates, ups, inner_width_);
      inner_.quantize_row(at);
    }
  }

  // A slab is one block of `inner_`, so its floats never leave the cache.
  void gate_and_up(const Batch& batch, int first_row) const {
    Input inputs[kBatchInputs];
    SlabSums gates[kBatchInputs], ups[kBatchInputs];
    for (int i = 0; i < batch.count; ++i) inputs[i] = x_of(batch, i);
    slab_of_terms(matrix(batch.expert, kGate), first_row, inputs, batch.count, gates);
    slab_of_terms(matrix(batch.expert, kUp), first_row, inputs, batch.count, ups);
    for (int i = 0; i < batch.count; ++i) apply_gates(gates[i].rows, ups[i].rows, kSlabRows);
    for (int i = 0; i < batch.count; ++i)
      inner_.set_block(batch.first + i, first_row / kSlabRows, gates[i].rows);
  }

  Product down(const Batch& batch) const {
    auto input = [&](int i) { return inner_[batch.first + i]; };
    auto out = [&](int i) { return op_.out + int64_t{routes_[batch.first + i]} * op_.hidden; };
    return {matrix(batch.expert, kDown), 1, batch.count, input, out};
  }

  const esker_expert_rows& op_;
  int route_count_, inner_width_;
  int32_t *ends_, *routes_;
  Batch* batches_;
  float *gates_, *ups_;
  InputRows x_, inner_;  // `inner_` is what goes into `down`, in the order of `routes_`
};

}  // namespace

int64_t workspace(const esker_expert_rows& op, int rows) {
  Scratch scratch;
  Experts(op, rows, scratch);
  return scratch.size();
}

void run(const esker_expert_rows& op, const Launch& launch) {
  Scratch scratch(launch.workspace);
  Experts(op, launch.rows, scratch).run(launch);
}

}  // namespace esker
