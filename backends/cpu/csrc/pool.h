// A persistent pool of threads, of which the caller is one.
#pragma once
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

namespace esker {

// The arguments of `Pool::for_runs`. It must not outlive `tasks`.
struct Phase {
  template <class Tasks>
  Phase(int count, int least, const Tasks& tasks)
      : count(count), least(least), tasks(&tasks), call([](const void* erased, int first, int end) {
          (*static_cast<const Tasks*>(erased))(first, end);
        }) {}
  Phase() = default;

  int count = 0, least = 0;
  const void* tasks = nullptr;
  void (*call)(const void* tasks, int first, int end) = nullptr;
};

// How a task waits for those of an earlier phase, which may have lost their cores.
void await_zero(const std::atomic<int>& pending);

class Pool {
 public:
  static constexpr int kSingly = 0, kMostPhases = 3;

  // Throws if the system refuses. See esker_cpu_open for `cpus`.
  Pool(int threads, const std::vector<int32_t>& cpus);
  ~Pool();

  // Runs task(0) to task(count - 1) and returns when all are done. A thread takes neighbouring
  // tasks in order, so one task may prefetch for the next.
  template <class Task>
  void for_each(int count, const Task& task) {
    for_runs(count, kSingly, [&](int first, int end) {
      for (int i = first; i < end; ++i) task(i);
    });
  }

  // For tasks too small to be taken singly: calls tasks(first, end) until all are done. The runs
  // get shorter as the work runs out, down to about `least`.
  template <class Tasks>
  void for_runs(int count, int least, const Tasks& tasks) {
    if (count <= std::max(least, 1)) return tasks(0, count);
    for_phases({{count, least, tasks}});
  }

  // Like `for_runs` on each in turn, but a phase begins while the last tasks of the one before
  // still run. So a task must itself wait for those of earlier phases that it needs.
  void for_phases(const Phase (&phases)[kMostPhases]);

  bool has_caller() const;

  // Callers on different threads take turns.
  class Turn {
   public:
    explicit Turn(Pool& pool);
    ~Turn();

   private:
    Pool& pool_;
  };

 private:
  struct Team;
  std::unique_ptr<Team> team_;
};

}  // namespace esker
