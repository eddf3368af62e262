// How long the CPU's jobs take now, against what was measured once. Other programs, heat and the
// moment of that measurement all change it.
#pragma once
#include <algorithm>

namespace esker {

// It moves by a small step after each job, and so settles on the median: one stall changes little.
class CpuPace {
 public:
  double seconds(double measured) const { return ratio_ * measured; }

  void note_job(double measured, double taken) {
    multiply_by(taken > seconds(measured) ? 1 + kStep : 1 / (1 + kStep));
  }

  // A CPU that gets no work is tried again after a while.
  void note_unused() { multiply_by(1 - kStep / 8); }

 private:
  static constexpr double kStep = 0.005, kLeast = 0.5, kMost = 8;

  void multiply_by(double factor) { ratio_ = std::clamp(ratio_ * factor, kLeast, kMost); }

  double ratio_ = 1;
};

}  // namespace esker
