// With seat.cpp, all of the backend that calls the operating system.
//
// There are no barriers: the caller waits for tasks, never for threads. A thread that has lost its
// core to another process holds up only the task in its hands, and the others take its share.
#include "pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "seat.h"

namespace esker {
namespace {

using namespace std::chrono_literals;

constexpr int kApart = 128;  // cache lines are fetched in pairs

// Longer than the gap between two steps, so that decoding never pays for a wake-up.
constexpr auto kWorkerPatience = 1ms;
// A task that takes longer has lost its core, and can have the caller's.
constexpr auto kCallerPatience = 300us;
// Constant system calls would slow the core's other hardware thread, which may be at work.
constexpr auto kYieldEvery = 30us;
constexpr auto kNap = 50us;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// False if its patience ended first.
template <class Ready>
bool spin(std::chrono::microseconds patience, Ready ready) {
  if (ready()) return true;
  for (auto start = std::chrono::steady_clock::now(), yielded = start;;) {
    for (int i = 0; i < 64; ++i, relax())
      if (ready()) return true;
    auto now = std::chrono::steady_clock::now();
    if (now - start > patience) return false;
    if (now - yielded < kYieldEvery) continue;
    std::this_thread::yield();
    yielded = now;
  }
}

// Where threads wait for a condition on sequentially consistent atomics: spinning, then asleep.
class alignas(kApart) WaitingRoom {
 public:
  template <class Ready>
  void wait(std::chrono::microseconds patience, Ready ready) {
    if (spin(patience, ready)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, ready);
    --sleepers_;
  }

  void wake() {
    if (sleepers_ == 0) return;
    std::unique_lock(mutex_).unlock();  // a sleeper has now either seen the change or lain down
    changed_.notify_all();
  }

 private:
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
};

struct alignas(8) Range {
  int32_t front, back;

  int size() const { return back - front; }
};

// One thread's tasks in a phase. It takes them from the front, and others from the back.
class Share {
 public:
  void assign(Range range, int least) {
    least_.store(least, std::memory_order_relaxed);
    range_.store(range, std::memory_order_release);
  }

  // Empty once there are none.
  Range take(bool is_owner) {
    Range left = range_.load(std::memory_order_acquire);
    while (left.size() > 0) {
      int least = least_.load(std::memory_order_relaxed);
      int run = std::min(std::max(left.size() / kRunsAhead, least), left.size());
      if (left.size() - run < least / 3) run = left.size();  // no crumbs
      int count = least == Pool::kSingly ? 1 : run;
      int cut = is_owner ? left.front + count : left.back - count;
      Range front = {left.front, cut}, back = {cut, left.back};
      if (range_.compare_exchange_weak(left, is_owner ? back : front))
        return is_owner ? front : back;
    }
    return left;
  }

 private:
  // A thread may be this many times as slow as the others before they must wait for it.
  static constexpr int kRunsAhead = 4;

  std::atomic<Range> range_{{0, 0}};
  std::atomic<int> least_{0};
};

struct alignas(kApart) Shares {
  Share of_phase[Pool::kMostPhases];
};

}  // namespace

void await_zero(const std::atomic<int>& pending) {
  auto ready = [&] { return pending == 0; };
  if (spin(kCallerPatience, ready)) return;
  while (!ready()) std::this_thread::sleep_for(kNap);
}

struct Pool::Team {
  explicit Team(int threads) : shares(threads) {}

  ~Team() {
    closing = true;
    idle.wake();
    for (std::thread& worker : workers) worker.join();
  }

  // The caller, at least, takes all that is left of a phase before it waits in a later one.
  void work(size_t self) {
    for (int phase = 0; phase < kMostPhases; ++phase)
      if (ends_job(self, phase)) return finishing.wake();
  }

  // A phase is read only once a task is taken: it cannot change until that task is counted.
  bool ends_job(size_t self, int phase) {
    for (size_t i = 0; i < shares.size(); ++i) {
      Share& share = shares[(self + i) % shares.size()].of_phase[phase];
      int finished = 0;
      for (Range taken; (taken = share.take(i == 0)).size() > 0; finished += taken.size())
        phases[phase].call(phases[phase].tasks, taken.front, taken.back);
      if (finished && (unfinished -= finished) == 0) return true;
      // Every share lies in another core's cache, so all are asked for at once.
      for (size_t other = 0; i == 0 && other < shares.size(); ++other)
        __builtin_prefetch(&shares[other]);
    }
    return false;
  }

  void serve(size_t self, const std::vector<int32_t>& cpus) {
    Seat seat(cpus, self);
    for (uint64_t seen = 0; !closing; work(self)) {
      seat.review();
      idle.wait(kWorkerPatience, [&] { return jobs != seen || closing; });
      seen = jobs;
    }
  }

  std::vector<Shares> shares;
  std::vector<std::thread> workers;
  alignas(kApart) std::mutex turn;
  alignas(kApart) std::atomic<uint64_t> jobs{0};
  std::atomic<bool> closing{false};
  Phase phases[kMostPhases];
  alignas(kApart) std::atomic<int> unfinished{0};
  WaitingRoom idle, finishing;
};

Pool::Pool(int threads, const std::vector<int32_t>& cpus) : team_(std::make_unique<Team>(threads)) {
  for (int i = 1; i < threads; ++i) team_->workers.emplace_back(&Team::serve, team_.get(), i, cpus);
}

Pool::~Pool() = default;

void Pool::for_phases(const Phase (&phases)[kMostPhases]) {
  Team& team = *team_;
  std::copy_n(phases, kMostPhases, team.phases);
  int total = 0;
  for (const Phase& phase : phases) total += phase.count;
  team.unfinished.store(total, std::memory_order_relaxed);
  int64_t threads = team.shares.size();
  for (int64_t i = 0; i < threads; ++i) {
    for (int phase = 0; phase < kMostPhases; ++phase) {
      auto start = [&](int64_t of) {
        return int((phases[phase].count * of + threads - 1) / threads);
      };
      team.shares[i].of_phase[phase].assign({start(i), start(i + 1)}, phases[phase].least);
    }
  }
  ++team.jobs;
  team.idle.wake();
  team.work(0);
  team.finishing.wait(kCallerPatience, [&] { return team.unfinished == 0; });
}

bool Pool::has_caller() const { return !std::unique_lock(team_->turn, std::try_to_lock); }

Pool::Turn::Turn(Pool& pool) : pool_(pool) { pool_.team_->turn.lock(); }

Pool::Turn::~Turn() { pool_.team_->turn.unlock(); }

}  // namespace esker
