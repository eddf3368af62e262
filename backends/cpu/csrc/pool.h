// A persistent pool of threads, of which the caller is one.
#pragma once
#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

namespace esker {

class Pool {
 public:
  static constexpr int kSingly = 0;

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
  // get shorter as the work runs out, down to `least`.
  template <class Tasks>
  void for_runs(int count, int least, const Tasks& tasks) {
    if (count <= std::max(least, 1)) return tasks(0, count);
    auto call = [](const void* erased, int first, int end) {
      (*static_cast<const Tasks*>(erased))(first, end);
    };
    run({&tasks, call, least}, count);
  }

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
  struct Job {
    const void* tasks;
    void (*call)(const void* tasks, int first, int end);
    int least;
  };
  void run(Job job, int count);

  struct Team;
  std::unique_ptr<Team> team_;
};

}  // namespace esker
