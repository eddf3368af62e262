// The dispatcher's calls that depend on the operating system or the processor.
#pragma once
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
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

}  // namespace esker
