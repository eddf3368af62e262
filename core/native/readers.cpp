#include "readers.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>

#include "system.h"

namespace esker {
namespace {

constexpr int kThreads = 16;
constexpr uint64_t kPiece = 512 << 10;

// A read that bypasses the page cache must be of whole blocks, into aligned memory.
constexpr uint64_t kBlock = 4096;
struct alignas(kBlock) Landing {
  char bytes[kPiece + 2 * kBlock];
};

}  // namespace

Readers::Readers() {
  try {
    while (threads_.size() < kThreads) threads_.emplace_back([this] { serve(); });
  } catch (...) {
    stop();
    throw;
  }
}

Readers::~Readers() { stop(); }

void Readers::add(int file, uint64_t start, uint64_t bytes, char* target) {
  std::lock_guard lock(mutex_);
  for (uint64_t at = 0; at < bytes; at += kPiece) {
    queue_.push_back({file, start + at, std::min(kPiece, bytes - at), target + at});
    ++unfinished_;
    added_.notify_one();
  }
}

int Readers::wait(double seconds) {
  std::unique_lock lock(mutex_);
  ended_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return !unfinished_; });
  return unfinished_;
}

void Readers::cancel() {
  std::lock_guard lock(mutex_);
  unfinished_ -= static_cast<int>(queue_.size());
  queue_.clear();
}

int Readers::error() {
  std::lock_guard lock(mutex_);
  return error_;
}

void Readers::serve() {
  const std::unique_ptr<Landing> landing(new (std::nothrow) Landing);
  std::unique_lock lock(mutex_);
  while (true) {
    added_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const Read read = queue_.front();
    queue_.pop_front();
    lock.unlock();

    const uint64_t skew = read.start % kBlock, needed = skew + read.bytes;
    const uint64_t blocks = (needed + kBlock - 1) / kBlock * kBlock;
    const int error =
        landing ? read_once(read.file, read.start - skew, needed, blocks, landing->bytes) : ENOMEM;
    if (!error) std::memcpy(read.target, landing->bytes + skew, read.bytes);

    lock.lock();
    if (!error_) error_ = error;
    if (!--unfinished_) ended_.notify_all();
  }
}

void Readers::stop() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  added_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

}  // namespace esker
