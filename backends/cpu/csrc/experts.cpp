// ExpertRows. A route is one choice of one row: row * top_k + choice. Routes are grouped by
// expert, so that its weights are read once, and each expert is spread over all threads.
#include <utility>

#include "input_rows.h"
#include "weight_types.h"

namespace esker {
namespace {

enum Part { kGate, kUp, kDown };

// Up to kBatchInputs of one expert's routes.
struct Batch {
  int32_t expert, first, count;
};

class Experts {
 public:
  Experts(const esker_expert_rows& op, int rows, Scratch& scratch)
      : op_(op),
        route_count_(rows * op.top_k),
        quantizes_inner_(is_quantized(kDown)),
        ends_(scratch.take<int32_t>(op.experts)),
        routes_(scratch.take<int32_t>(route_count_)),
        batches_(scratch.take<Batch>(op.experts + route_count_ / kBatchInputs)),
        inner_floats_(scratch.take<float>(quantizes_inner_ ? 0 : int64_t{route_count_} * op.width)),
        x_(op.x, op.hidden, rows, is_quantized(kGate) || is_quantized(kUp), scratch),
        inner_(inner_floats_, op.width, route_count_, quantizes_inner_, scratch) {}

  void run(const Launch& launch) const {
    int batches = group_routes();
    if (batches == 0) return;
    x_.quantize_all(launch);

    auto for_each_slab = [&](int rows, auto step) {
      int slabs = divide_up(rows, kSlabRows);
      launch.pool.for_each(batches * slabs, [&](int task) {
        (this->*step)(batches_[task / slabs], task % slabs);
        if (launch.progress) __atomic_fetch_add(launch.progress, 1, __ATOMIC_RELAXED);
      });
    };
    for_each_slab(op_.width, &Experts::gate_and_up);
    for_each_slab(op_.hidden, &Experts::down);
  }

 private:
  bool is_quantized(Part part) const { return facts_of(op_.types[part]).quantized; }

  bool is_present(int expert) const {
    return expert >= 0 && expert < op_.experts && op_.table[3 * expert];
  }

  esker_matrix matrix(int expert, Part part) const {
    auto data = reinterpret_cast<const uint8_t*>(op_.table[3 * expert + part]);
    if (part == kDown) return {data, op_.types[part], op_.hidden, op_.width};
    return {data, op_.types[part], op_.width, op_.hidden};
  }

  // A counting sort of the routes by expert. Returns the number of batches.
  int group_routes() const {
    std::fill_n(ends_, op_.experts, 0);
    for (int route = 0; route < route_count_; ++route)
      if (is_present(op_.ids[route])) ++ends_[op_.ids[route]];

    int batches = 0;
    for (int expert = 0, first = 0; expert < op_.experts; ++expert) {
      int left = std::exchange(ends_[expert], first);
      for (int parts = divide_up(left, kBatchInputs); parts > 0; --parts) {
        int count = divide_up(left, parts);
        batches_[batches++] = {expert, first, count};
        first += count;
        left -= count;
      }
    }

    for (int route = 0; route < route_count_; ++route)
      if (is_present(op_.ids[route])) routes_[ends_[op_.ids[route]]++] = route;
    return batches;
  }

  void gate_and_up(Batch batch, int slab) const {
    Input inputs[kBatchInputs];
    SlabSums gates[kBatchInputs], ups[kBatchInputs];
    for (int i = 0; i < batch.count; ++i) inputs[i] = x_[routes_[batch.first + i] / op_.top_k];
    multiply(matrix(batch.expert, kGate), slab, inputs, batch.count, gates);
    multiply(matrix(batch.expert, kUp), slab, inputs, batch.count, ups);

    int columns = std::min(kSlabRows, op_.width - slab * kSlabRows);
    for (int i = 0; i < batch.count; ++i) {
      float* values = gates[i].rows;
      for (int j = 0; j < columns; j += kLanes) {
        Floats gate = load(values + j);
        store(values + j, gate / (1 + exp(-gate)) * load(ups[i].rows + j));
      }
      int64_t row = batch.first + i;
      if (quantizes_inner_) {
        quantize(values, inner_.blocks(row)[slab]);
      } else {
        std::copy_n(values, columns, inner_floats_ + row * op_.width + slab * kSlabRows);
      }
    }
  }

  void down(Batch batch, int slab) const {
    Input inputs[kBatchInputs];
    SlabSums sums[kBatchInputs];
    for (int i = 0; i < batch.count; ++i) inputs[i] = inner_[batch.first + i];
    multiply(matrix(batch.expert, kDown), slab, inputs, batch.count, sums);

    int columns = std::min(kSlabRows, op_.hidden - slab * kSlabRows);
    for (int i = 0; i < batch.count; ++i) {
      int64_t route = routes_[batch.first + i];
      std::copy_n(sums[i].rows, columns, op_.out + route * op_.hidden + slab * kSlabRows);
    }
  }

  const esker_expert_rows& op_;
  int route_count_;
  bool quantizes_inner_;
  int32_t *ends_, *routes_;
  Batch* batches_;
  float* inner_floats_;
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
