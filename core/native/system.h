// The dispatcher's calls that depend on the operating system or the processor.
#pragma once
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <vector>

namespace esker {

inline void spin_pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Starts reading a range of a mapped file, unless it is all in RAM. Returns whether it had to.
inline bool read_ahead(uint64_t address, uint64_t bytes) {
  static const uint64_t page = sysconf(_SC_PAGESIZE);
  void* start = reinterpret_cast<void*>(address / page * page);
  bytes += address % page;
#if defined(__APPLE__)
  std::vector<char> resident((bytes + page - 1) / page);
#else
  std::vector<unsigned char> resident((bytes + page - 1) / page);
#endif
  if (mincore(start, bytes, resident.data()) != 0) return false;
  if (std::all_of(resident.begin(), resident.end(), [](auto bits) { return bits & 1; })) {
    return false;
  }
  madvise(start, bytes, MADV_WILLNEED);
  return true;
}

// Reads from `least` to `most` bytes, and leaves none in the page cache. Returns an errno, or 0.
inline int read_once(int file, uint64_t start, uint64_t least, uint64_t most, char* target) {
  for (uint64_t done = 0; done < least;) {
    const ssize_t count = pread(file, target + done, most - done, start + done);
    if (count == 0) return ENODATA;
    if (count < 0 && errno != EINTR) return errno;
    done += std::max<ssize_t>(count, 0);
  }
#if defined(__linux__)
  if (!(fcntl(file, F_GETFL) & O_DIRECT)) posix_fadvise(file, start, most, POSIX_FADV_DONTNEED);
#endif
  return 0;
}

}  // namespace esker
