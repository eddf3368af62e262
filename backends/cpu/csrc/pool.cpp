// The only file of the backend that calls the operating system.
//
// There are no barriers: the caller waits for tasks, never for threads. A thread that has lost its
// core to another process holds up only the task in its hands, and the others take its share.
#include "pool.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace esker {
namespace {

using namespace std::chrono_literals;

constexpr int kApart = 128;  // cache lines are fetched in pairs

// Longer than the gap between two steps, so that decoding never pays for a wake-up.
constexpr auto kWorkerPatience = 1ms;
// A task that takes longer has lost its core, and can have the caller's.
constexpr auto kCallerPatience = 300us;
constexpr auto kYieldAfter = 30us;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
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
  template <class Ready>
  static bool spin(std::chrono::microseconds patience, Ready ready) {
    if (ready()) return true;
    for (auto start = std::chrono::steady_clock::now();;) {
      for (int i = 0; i < 64; ++i, relax())
        if (ready()) return true;
      auto waited = std::chrono::steady_clock::now() - start;
      if (waited > patience) return false;
      if (waited > kYieldAfter) std::this_thread::yield();
    }
  }

  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
};

// One thread's run of tasks. Its owner takes them from the front, and others from the back.
class alignas(kApart) Share {
 public:
  void assign(int front, int back) { range_.store({front, back}, std::memory_order_release); }

  // A task, or -1.
  int take(bool is_owner) {
    Range range = range_.load(std::memory_order_relaxed);
    while (range.front < range.back) {
      Range rest = {range.front + is_owner, range.back - !is_owner};
      if (range_.compare_exchange_weak(range, rest)) return is_owner ? range.front : rest.back;
    }
    return -1;
  }

 private:
  struct alignas(8) Range {
    int32_t front, back;
  };
  std::atomic<Range> range_{{0, 0}};
};

}  // namespace

struct Pool::Team {
  explicit Team(int threads) : shares(threads) {}

  ~Team() {
    closing = true;
    idle.wake();
    for (std::thread& worker : workers) worker.join();
  }

  // The job is read only once a task is taken: it cannot change until that task is counted.
  void work(size_t self) {
    int finished = 0;
    for (size_t i = 0; i < shares.size(); ++i) {
      Share& share = shares[(self + i) % shares.size()];
      for (int index; (index = share.take(i == 0)) >= 0; ++finished) call(task, index);
    }
    if (finished && (unfinished -= finished) == 0) finishing.wake();
  }

  void serve(size_t self) {
    for (uint64_t seen = 0; !closing; work(self)) {
      idle.wait(kWorkerPatience, [&] { return jobs != seen || closing; });
      seen = jobs;
    }
  }

  std::vector<Share> shares;
  std::vector<std::thread> workers;
  alignas(kApart) std::mutex turn;
  alignas(kApart) std::atomic<uint64_t> jobs{0};
  std::atomic<bool> closing{false};
  const void* task = nullptr;
  Call call = nullptr;
  alignas(kApart) std::atomic<int> unfinished{0};
  WaitingRoom idle, finishing;
};

Pool::Pool(int threads) : team_(std::make_unique<Team>(threads)) {
  for (int i = 1; i < threads; ++i) team_->workers.emplace_back(&Team::serve, team_.get(), i);
}

Pool::~Pool() = default;

void Pool::run(int count, const void* task, Call call) {
  if (count == 0) return;
  Team& team = *team_;
  team.task = task;
  team.call = call;
  team.unfinished.store(count, std::memory_order_relaxed);
  int64_t threads = team.shares.size();
  for (int64_t i = 0; i < threads; ++i)
    team.shares[i].assign(count * i / threads, count * (i + 1) / threads);
  ++team.jobs;
  team.idle.wake();
  team.work(0);
  team.finishing.wait(kCallerPatience, [&] { return team.unfinished == 0; });
}

bool Pool::has_caller() const { return !std::unique_lock(team_->turn, std::try_to_lock); }

Pool::Turn::Turn(Pool& pool) : pool_(pool) { pool_.team_->turn.lock(); }

Pool::Turn::~Turn() { pool_.team_->turn.unlock(); }

}  // namespace esker
