// Threads that read from files at once, since a disk is fast only with many requests waiting.
#pragma once
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

namespace esker {

class Readers {
 public:
  Readers();
  ~Readers();

  void add(int file, uint64_t start, uint64_t bytes, char* target);

  // Returns how many reads remain.
  int wait(double seconds);

  // Drops the reads that have not begun.
  void cancel();

  int error();

 private:
  struct Read {
    int file;
    uint64_t start, bytes;
    char* target;
  };

  void serve();
  void stop();

  std::mutex mutex_;
  std::condition_variable added_, ended_;
  std::deque<Read> queue_;
  int unfinished_ = 0, error_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace esker
