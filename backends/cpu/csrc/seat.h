// Where one of the pool's threads runs.
#pragma once
#include <chrono>
#include <cstdint>
#include <vector>

namespace esker {

// The thread starts on a core of its own, and keeps to the preferred CPUs unless others crowd it
// there.
class Seat {
 public:
  // Of the calling thread, which is the pool's number `index`. See esker_cpu_open for `preferred`.
  Seat(const std::vector<int32_t>& preferred, size_t index);

  // Called between jobs. Nearly always it only reads the clock.
  void review();

 private:
  using Clock = std::chrono::steady_clock;

  void take();

  std::vector<int32_t> start_, preferred_, allowed_;
  bool is_confined_ = false;
  Clock::time_point reviewed_, next_review_ = Clock::time_point::max();
  Clock::duration waited_{}, absence_;
};

}  // namespace esker
