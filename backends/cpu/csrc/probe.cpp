// Says which kernel libraries this machine can run. Compiled for the oldest processors.
#include <string_view>

#include "esker_cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>

namespace {

bool has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

// An instruction set is usable only if the system also saves its registers.
uint32_t saved_registers() {
  uint32_t low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

bool can_run_extension(std::string_view name) {
  constexpr uint32_t kYmmState = 0x06, kZmmState = 0xE6;
  uint32_t unused, basic = 0, extended_b = 0, extended_c = 0, further = 0;
  __get_cpuid(1, &unused, &unused, &basic, &unused);
  __get_cpuid_count(7, 0, &unused, &extended_b, &extended_c, &unused);
  __get_cpuid(0x80000001, &unused, &unused, &further, &unused);

  bool avx = has_all(basic, bit_OSXSAVE | bit_AVX) && has_all(saved_registers(), kYmmState);
  bool avx2 = avx && has_all(basic, bit_FMA | bit_F16C) && has_all(extended_b, bit_AVX2);
  bool avx512 = avx2 && has_all(saved_registers(), kZmmState) &&
                has_all(extended_b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) &&
                has_all(extended_c, bit_AVX512VNNI) && has_all(further, bit_PRFCHW);
  bool vbmi = avx512 && has_all(extended_c, bit_AVX512VBMI | bit_GFNI);
  return (name == "avx" && avx) || (name == "avx2" && avx2) || (name == "avx512" && avx512) ||
         (name == "avx512vbmi" && vbmi);
}

}  // namespace
#else
static bool can_run_extension(std::string_view) { return false; }
#endif

int32_t esker_cpu_can_run(const char* instruction_set) {
  std::string_view name = instruction_set;
  return name == "baseline" || can_run_extension(name);
}
