#include "seat.h"

#include <algorithm>
#include <fstream>
#include <optional>

#if defined(__linux__)
#include <sched.h>
#endif

namespace esker {
namespace {

using namespace std::chrono_literals;

constexpr auto kReviewAfter = 100ms;
constexpr int kCrowdedShare = 10;  // it waits for a CPU for over a tenth of the time

// How long a crowded thread roams before it tries again. Each failure doubles it.
constexpr std::chrono::seconds kFirstAbsence = 2s, kLongestAbsence = 64s;

#if defined(__linux__)
std::vector<int32_t> affinity() {
  std::vector<int32_t> cpus;
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  return cpus;
}

// A refusal leaves the thread where it is, which is only slower.
void keep_to(const std::vector<int32_t>& cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (int32_t cpu : cpus) CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);
}
#else
std::vector<int32_t> affinity() { return {}; }
void keep_to(const std::vector<int32_t>&) {}
#endif

// How long this thread has been ready to run but had no CPU, if the system keeps count.
std::optional<std::chrono::nanoseconds> time_waited() {
  int64_t running = 0, waiting = 0, turns = 0;
  std::ifstream("/proc/thread-self/schedstat") >> running >> waiting >> turns;
  if (turns == 0) return std::nullopt;
  return std::chrono::nanoseconds(waiting);
}

}  // namespace

Seat::Seat(const std::vector<int32_t>& preferred, size_t index)
    : preferred_(preferred), allowed_(affinity()), absence_(kFirstAbsence) {
  if (index >= preferred.size() || allowed_.empty()) return;
  start_ = {preferred[index]};
  take();
}

void Seat::take() {
  keep_to(start_);
  auto waited = time_waited();
  // Where crowding would go unseen, it is not confined at all.
  is_confined_ = waited && !std::all_of(allowed_.begin(), allowed_.end(), [&](int32_t cpu) {
                   return std::count(preferred_.begin(), preferred_.end(), cpu);
                 });
  keep_to(is_confined_ ? preferred_ : allowed_);
  waited_ = waited.value_or(0ns);
  reviewed_ = Clock::now();
  next_review_ = is_confined_ ? reviewed_ + kReviewAfter : Clock::time_point::max();
}

void Seat::review() {
  Clock::time_point now = Clock::now();
  if (now < next_review_) return;
  if (!is_confined_) return take();

  Clock::duration waited = time_waited().value_or(waited_);
  if ((waited - waited_) * kCrowdedShare > now - reviewed_) {
    keep_to(allowed_);
    is_confined_ = false;
    next_review_ = now + absence_;
    absence_ = std::min<Clock::duration>(2 * absence_, kLongestAbsence);
  } else {
    waited_ = waited;
    reviewed_ = now;
    next_review_ = now + kReviewAfter;
  }
}

}  // namespace esker
