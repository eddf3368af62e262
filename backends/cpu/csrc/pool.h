// A persistent pool of threads, of which the caller is one.
#pragma once
#include <memory>

namespace esker {

class Pool {
 public:
  explicit Pool(int threads);  // throws if the system refuses
  ~Pool();

  // Runs task(0) to task(count - 1) and returns when all are done. A thread takes neighbouring
  // tasks in order, so one task may prefetch for the next.
  template <class Task>
  void for_each(int count, const Task& task) {
    if (count == 1) return task(0);
    run(count, &task, [](const void* erased, int i) { (*static_cast<const Task*>(erased))(i); });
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
  using Call = void (*)(const void* task, int index);
  void run(int count, const void* task, Call call);

  struct Team;
  std::unique_ptr<Team> team_;
};

}  // namespace esker
