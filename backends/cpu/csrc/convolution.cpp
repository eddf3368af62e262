// The causal convolution. Columns do not meet, so a task takes a strip of them through all rows,
// and only then changes its strip of the state.
#include "kernels.h"
#include "vector_math.h"

namespace esker {
namespace {

constexpr int kFilterColumns = 512;
constexpr float kZeros[kFilterColumns] = {};

class Strip {
 public:
  Strip(const esker_convolution& op, int column)
      : op_(op),
        column_(column),
        first_(op.first + column),
        width_(std::min(kFilterColumns, op.width - column)),
        reach_((op.count - 1) * op.dilation) {}

  void filter(int64_t row) const {
    const float* inputs[ESKER_MAX_TAPS];
    for (int tap = 0; tap < op_.count; ++tap)
      inputs[tap] = earlier(row, reach_ - tap * op_.dilation);
    for_vectors(width_, [&, op = op_](Columns columns) ESKER_INLINE_LAMBDA {
      Floats sum = {};
      for (int64_t tap = 0; tap < op.count; ++tap)
        sum =
            fma(columns.load(op.taps + tap * op.x_width + first_), columns.load(inputs[tap]), sum);
      columns.store(op.out + row * op.width + column_, op.silu ? sum * sigmoid(sum) : sum);
    });
  }

  void remember(int64_t row, int rows) const {
    int64_t later = row + reach_;
    bool is_overwritten = later < rows && follows(row, later) && op_.settled[later];
    if (op_.settled[row] && !is_overwritten)
      std::copy_n(x(row), width_, stored(row, op_.positions[row]));
  }

 private:
  const float* x(int64_t row) const { return op_.x + row * op_.x_width + first_; }

  float* stored(int64_t row, int position) const {
    auto state = reinterpret_cast<float*>(op_.states[op_.sequences[row]] + op_.offset);
    return state + int64_t{position % reach_} * op_.x_width + first_;
  }

  // Whether two live rows are as many positions of one sequence apart as they are rows.
  bool follows(int64_t row, int64_t later) const {
    return op_.sequences[row] == op_.sequences[later] &&
           op_.positions[later] - op_.positions[row] == later - row;
  }

  const float* earlier(int64_t row, int back) const {
    int position = op_.positions[row] - back;
    if (position < 0) return kZeros;
    return row >= back && follows(row - back, row) ? x(row - back) : stored(row, position);
  }

  const esker_convolution& op_;
  int column_, first_, width_, reach_;
};

}  // namespace

void run(const esker_convolution& op, const Launch& launch) {
  launch.pool.for_each(divide_up(op.width, kFilterColumns), [&](int index) {
    Strip strip(op, index * kFilterColumns);
    for (int row = 0; row < launch.rows; ++row)
      if (op.positions[row] >= 0) strip.filter(row);
    for (int row = 0; row < launch.rows; ++row)
      if (op.positions[row] >= 0) strip.remember(row, launch.rows);
  });
}

}  // namespace esker
