// The names that the kit's kernels are written in, here as plain C++.
#pragma once
#include <stddef.h>
#include <stdint.h>

#include <utility>

#include "blocks.h"

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int64_t i64;

// Pointers to device memory, and to the memory that a block shares.
#define GLOBAL
#define LOCAL
#define DEV static inline
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define SHARED(type, name, count) static type name[count] ALIGNED(16)
#define UNROLL
#define UNROLL_BY(count)

template <class... Argument, size_t... at>
DEV void call_with(void (*kernel)(Argument...), void** arguments, std::index_sequence<at...>) {
  kernel(*(Argument*)arguments[at]...);
}

template <class... Argument>
DEV void call_with(void (*kernel)(Argument...), void** arguments) {
  call_with(kernel, arguments, std::index_sequence_for<Argument...>());
}

// The driver looks for the symbol esker_<name>. `threads` is the size of every block.
#define KERNEL(name, threads, ...)                                                          \
  static_assert(threads <= MOST_THREADS);                                                   \
  static void JOIN(body_of_, name)(__VA_ARGS__);                                            \
  extern "C" __attribute__((visibility("default"))) void JOIN(esker_, name)(void** given) { \
    call_with(JOIN(body_of_, name), given);                                                 \
  }                                                                                         \
  static void JOIN(body_of_, name)(__VA_ARGS__)

#define TID (running_at.thread)
#define BID_X (running_at.block_x)
#define BID_Y (running_at.block_y)

// Barriers that order shared memory, and device memory too; and a fence towards the host.
#define SYNC() await_block()
#define SYNC_GLOBAL() await_block()
#define SYSTEM_FENCE() __atomic_thread_fence(__ATOMIC_SEQ_CST)

// On a card this must be atomic. It gives the count before.
#define LOCAL_INCREMENT(counter) ((*(counter))++)
// The value of lane `LANE ^ mask` in a warp of WARP threads.
#define SHUFFLE_XOR(value, mask) swap_in_block(value, mask)

#define FMA __builtin_fmaf
#define FMAX __builtin_fmaxf
#define FMIN __builtin_fminf
#define FABS __builtin_fabsf
#define RINT __builtin_rintf
#define SQRT __builtin_sqrtf
#define EXP __builtin_expf
#define LOG __builtin_logf
#define LOG1P __builtin_log1pf
#define SIN __builtin_sinf
#define COS __builtin_cosf

// The dot product of four signed bytes, added to `sum`. Most cards have an instruction for it.
DEV int DOT4(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
  return sum;
}

typedef struct ALIGNED(16) {
  u32 v[4];
} Words;

// Of data that stays the same while the kernel runs, so a card may use its read-only cache.
#define READ(pointer) (*(pointer))
DEV Words read_words(const void* p) { return *(const Words*)p; }

// Of data that the host has just written, so no cache may answer.
DEV Words read_fresh_words(const void* p) {
  const volatile u32* v = (const volatile u32*)p;
  return {{v[0], v[1], v[2], v[3]}};
}

DEV float as_float(u32 bits) {
  float value;
  __builtin_memcpy(&value, &bits, 4);
  return value;
}

// Of the low 16 bits.
DEV float from_half(u32 bits) {
  const u32 magnitude = (bits & 0x7fff) << 13;
  const float value = magnitude >= 0x0f800000 ? as_float(magnitude | 0x7f800000)  // infinity, NaN
                                              : as_float(magnitude) * 0x1p112f;
  return bits & 0x8000 ? -value : value;
}

// To the nearest, ties to even.
DEV u16 to_half(float value) {
  const u16 sign = __builtin_signbit(value) ? 0x8000 : 0;
  const float magnitude = FABS(value);
  if (magnitude != magnitude) return sign | 0x7e00;
  if (magnitude >= 65520.0f) return sign | 0x7c00;
  const int exponent = __builtin_ilogbf(FMAX(magnitude, 0x1p-14f));
  const int steps = (int)RINT(__builtin_ldexpf(magnitude, 10 - exponent));
  return sign | (((exponent + 14) << 10) + steps);
}
