// The dispatcher's thread, and the bounded waits on both of its sides. It never calls a driver.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "esker_dispatch.h"
#include "esker_tier.h"
#include "miss_times.h"
#include "splitter.h"
#include "system.h"

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using namespace std::chrono_literals;

constexpr auto kLongestSpin = 50ms;  // a step that takes longer gains nothing by it
constexpr auto kLinger = 2ms;        // longer than the gap between two steps

int32_t load(const int32_t* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
void store(int32_t* word, int32_t value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }

// Spins through a layer's usual gap, then lets others have the CPU.
class Wait {
 public:
  bool has_lasted(Clock::duration time) const { return Clock::now() - since_ > time; }

  // Constant system calls would slow the core's other hardware thread, which may be at work.
  void spin() {
    if (Clock::now() < next_yield_) return esker::spin_pause();
    std::this_thread::yield();
    next_yield_ = Clock::now() + 30us;
  }

  void back_off() { has_lasted(2ms) ? std::this_thread::sleep_for(50us) : spin(); }

 private:
  Clock::time_point since_ = Clock::now(), next_yield_ = since_ + 200us;
};

}  // namespace

struct esker_dispatcher {
 public:
  explicit esker_dispatcher(const esker_setup& setup)
      : setup_(setup),
        splitter_(setup_),
        host_ids_(ESKER_WINDOW_ROWS * setup.layers[0].job.top_k),
        thread_([this] { serve_steps(); }) {}

  void begin(int rows) {
    std::fill_n(setup_.signals, setup_.layer_count * ESKER_SIGNAL_WORDS, 0);
    began_ = progress_seen_at_ = Clock::now();
    std::lock_guard lock(mutex_);
    rows_ = rows;
    changed_.notify_all();
  }

  int32_t* signals(int layer) const { return setup_.signals + layer * ESKER_SIGNAL_WORDS; }

  esker_fault await(int layer, int signal) {
    progress_seen_at_ = Clock::now();
    for (Wait wait; !load(signals(layer) + signal) && !aborted(); wait.back_off()) check_patience();
    return fault();
  }

  bool finish(double seconds) {
    for (Wait wait; setup_.caller_spins && rows_ && Clock::now() - began_ < kLongestSpin;) {
      wait.spin();
    }
    if (!rows_) return true;
    std::unique_lock lock(mutex_);
    if (changed_.wait_for(lock, Seconds(seconds), [&] { return !rows_; })) return true;
    check_patience();
    return aborted();
  }

  esker_fault fault() const {
    if (const int layer = unread_layer_; layer >= 0) return {ESKER_READ_FAILED, layer};
    if (fault_.side != ESKER_NO_FAULT) return fault_;
    if (const int late = load(setup_.control + ESKER_LATE_LAYER)) return {ESKER_CPU_LATE, late - 1};
    return {aborted() ? ESKER_CPU_LATE : ESKER_NO_FAULT, layer_};
  }

  bool stop() {
    store(setup_.control + ESKER_ABORT, 1);
    std::unique_lock lock(mutex_);
    closing_ = true;
    changed_.notify_all();
    const bool idle = changed_.wait_for(lock, Seconds(setup_.cpu_patience), [&] { return !rows_; });
    lock.unlock();
    idle ? thread_.join() : thread_.detach();
    return idle;
  }

 private:
  bool aborted() const { return load(setup_.control + ESKER_ABORT); }

  double step_seconds() const { return Seconds(Clock::now() - began_).count(); }

  // Runs on the caller's thread, since the dispatcher's own may be the one that is stuck.
  void check_patience() {
    const int32_t progress = load(setup_.control + ESKER_PROGRESS);
    if (progress != progress_seen_) {
      progress_seen_ = progress;
      progress_seen_at_ = Clock::now();
    }
    const int layer = layer_;
    const bool cards_turn = !load(signals(layer) + ESKER_RUNG);
    const Seconds patience(cards_turn ? setup_.card_patience : setup_.cpu_patience);
    if (Clock::now() - progress_seen_at_ > patience) {
      fault_ = {cards_turn ? ESKER_CARD_LATE : ESKER_CPU_LATE, layer};
      store(setup_.control + ESKER_ABORT, 1);
    }
  }

  // Its rows, or 0 once closed. Waking this thread would cost the caller a system call a step.
  int await_step() {
    for (Wait wait; setup_.caller_spins && !wait.has_lasted(kLinger); wait.spin()) {
      if (const int rows = rows_) return rows;
    }
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return rows_ != 0 || closing_; });
    return rows_;
  }

  void serve_steps() {
    while (const int rows = await_step()) {
      splitter_.begin_step();
      for (int layer = 0; layer < setup_.layer_count && await_ring(layer); ++layer) {
        serve(layer, rows);
      }
      esker::sum_miss_times(setup_);
      layer_ = 0;
      std::lock_guard lock(mutex_);
      rows_ = 0;
      changed_.notify_all();
    }
  }

  bool await_ring(int layer) {
    layer_ = layer;
    for (Wait wait; !aborted(); wait.back_off()) {
      if (load(signals(layer) + ESKER_RUNG)) return true;
    }
    return false;
  }

  // False if the step is over, with what was read not to be used.
  bool await_reads(int layer) {
    if (!setup_.tier) return true;
    for (int before = 0, left; (left = esker_tier_wait(setup_.tier, 0.05)); before = left) {
      if (left != before) __atomic_fetch_add(setup_.control + ESKER_PROGRESS, 1, __ATOMIC_RELAXED);
      if (aborted()) return false;
    }
    if (!esker_tier_error(setup_.tier)) return true;
    unread_layer_ = layer;
    store(setup_.control + ESKER_ABORT, 1);
    return false;
  }

  void serve(int index, int rows) {
    const esker_layer& layer = setup_.layers[index];
    int32_t* const signal = signals(index);
    const int pairs = rows * layer.job.top_k;
    const int32_t* ids = setup_.routes + index * ESKER_WINDOW_ROWS * layer.job.top_k;
    __atomic_fetch_add(setup_.control + ESKER_PROGRESS, 1, __ATOMIC_RELAXED);

    esker_marks& marks = setup_.marks[index];
    marks.rung = step_seconds();
    const int pulls = splitter_.split(layer, ids, pairs, host_ids_.data());
    if (setup_.pulls_pageable && !await_reads(index)) return;
    store(signal + ESKER_ORDERED, 1 + pulls);
    marks.ordered = marks.computed = step_seconds();
    if (!await_reads(index)) return;

    int host_pairs = 0;
    for (int pair = 0; pair < pairs; ++pair) {
      if (host_ids_[pair] >= 0) setup_.host_pairs[host_pairs++] = pair;
    }
    if (host_pairs) {
      esker_expert_job job = layer.job;
      job.rows = rows;
      job.x = setup_.inputs;
      job.ids = host_ids_.data();
      job.table = setup_.host_table + 3 * layer.first;
      job.out = setup_.results;
      job.progress = setup_.control + ESKER_PROGRESS;
      const double started = step_seconds();
      setup_.worker(setup_.worker_context, &job);
      marks.computed = step_seconds();
      splitter_.note_cpu_seconds(layer, marks.computed - started);
    }
    store(signal + ESKER_COMPUTED, 1 + host_pairs);
    marks.pulls = pulls;
    marks.cpu_rows = host_pairs;
  }

  const esker_setup setup_;
  esker::Splitter splitter_;
  std::vector<int32_t> host_ids_;
  std::atomic<int> layer_{0}, unread_layer_{-1};
  Clock::time_point began_;

  int32_t progress_seen_ = 0;
  Clock::time_point progress_seen_at_;
  esker_fault fault_{};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> rows_{0};  // of the step being served
  bool closing_ = false;
  std::thread thread_;
};

esker_dispatcher* esker_dispatcher_open(const esker_setup* setup) {
  try {
    return new esker_dispatcher(*setup);
  } catch (const std::exception&) {
    return nullptr;
  }
}

void esker_dispatcher_begin(esker_dispatcher* self, int32_t rows) { self->begin(rows); }

esker_fault esker_dispatcher_ring(esker_dispatcher* self, int32_t layer) {
  store(self->signals(layer) + ESKER_RUNG, 1);
  return self->await(layer, ESKER_ORDERED);
}

esker_fault esker_dispatcher_await_rows(esker_dispatcher* self, int32_t layer) {
  return self->await(layer, ESKER_COMPUTED);
}

int32_t esker_dispatcher_finish(esker_dispatcher* self, double seconds) {
  return self->finish(seconds);
}

esker_fault esker_dispatcher_fault(esker_dispatcher* self) { return self->fault(); }

int32_t esker_dispatcher_close(esker_dispatcher* self) {
  if (!self->stop()) return 0;
  delete self;
  return 1;
}
