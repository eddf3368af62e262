// The kit's kernels as CUDA C++, for NVRTC with no headers.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#ifndef BLOCKS_AT_ONCE
// On a multiprocessor. A file may ask for 1, and get twice the registers. A P100 needs them for
// the bytes that it must take apart, having no dot instruction.
#define BLOCKS_AT_ONCE (__CUDA_ARCH__ == 600 ? 1 : 2)
#endif

#define GLOBAL
#define LOCAL
#define DEV static __device__ __forceinline__
#define ALIGNED(bytes) __align__(bytes)
#define KERNEL(name, threads, ...)                                      \
  extern "C" __global__ void __launch_bounds__(threads, BLOCKS_AT_ONCE) \
      JOIN(esker_, name)(__VA_ARGS__)
#define SHARED(type, name, count) __shared__ ALIGNED(16) type name[count]
#define PRAGMA(text) _Pragma(#text)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(count) PRAGMA(unroll count)

#define TID ((int)threadIdx.x)
#define BID_X ((int)blockIdx.x)
#define BID_Y ((int)blockIdx.y)

#define SYNC() __syncthreads()
#define SYNC_GLOBAL() __syncthreads()
#define SHUFFLE_XOR(value, mask) __shfl_xor_sync(0xffffffffu, value, mask)
#define LOCAL_INCREMENT(counter) atomicAdd(counter, 1)
#define SYSTEM_FENCE() __threadfence_system()

#define FMA fmaf
#define FMAX fmaxf
#define FMIN fminf
#define FABS fabsf
#define RINT rintf
#define SQRT sqrtf
#define EXP __expf
#define LOG logf
#define LOG1P log1pf
#define SIN __sinf
#define COS __cosf
#define as_float __uint_as_float

typedef struct ALIGNED(16) {
  u32 v[4];
} Words;

#ifndef READ
#define READ(pointer) __ldg(pointer)
#endif

DEV Words as_words(uint4 bits) { return {{bits.x, bits.y, bits.z, bits.w}}; }
DEV Words read_words(const void* p) { return as_words(READ((const uint4*)p)); }
DEV Words read_fresh_words(const void* p) { return as_words(__ldcv((const uint4*)p)); }

#if __CUDA_ARCH__ >= 700
#define READ_SIGNAL read_signal
DEV int read_signal(volatile int* signal) {
  int value;
  asm volatile("ld.acquire.sys.s32 %0, [%1];" : "=r"(value) : "l"(signal) : "memory");
  return value;
}
#endif

DEV float from_half(u32 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((u16)bits));
  return value;
}

DEV u16 to_half(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

DEV int DOT4(int a, int b, int sum) {
#if __CUDA_ARCH__ >= 610
  return __dp4a(a, b, sum);
#else
  UNROLL for (int shift = 0; shift < 32; shift += 8) {
    sum += (signed char)(a >> shift) * (signed char)(b >> shift);
  }
  return sum;
#endif
}

// Each of the lowest four nibbles of `picks`, if under 8, picks one of the eight bytes.
DEV u32 permute(u32 low, u32 high, u32 picks) {
  u32 picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(picks));
  return picked;
}

#define LOOK_UP_NIBBLES look_up_nibbles
DEV void look_up_nibbles(Words table, u32 packed, u32* of_low, u32* of_high) {
  const u32 within = packed & 0x77777777u, halves = 0x32103210u | (packed >> 1 & 0x44444444u);
  u32 found[2];
  UNROLL for (int i = 0; i < 2; i++) {
    found[i] = permute(permute(table.v[0], table.v[1], within >> 16 * i),
                       permute(table.v[2], table.v[3], within >> 16 * i), halves >> 16 * i);
  }
  *of_low = permute(found[0], found[1], 0x6420);
  *of_high = permute(found[0], found[1], 0x7531);
}

#define TRANSPOSE_BYTES transpose_bytes
DEV void transpose_bytes(u32* rows) {
  u32 woven[4];
  UNROLL for (int i = 0; i < 4; i++) {
    woven[i] = permute(rows[i & 2], rows[i | 1], i % 2 ? 0x7362 : 0x5140);
  }
  UNROLL for (int i = 0; i < 4; i++) {
    rows[i] = permute(woven[i / 2], woven[2 + i / 2], i % 2 ? 0x7632 : 0x5410);
  }
}

// The compiler would take the sum apart again, and repeat it in every turn of a loop.
#define KEEP_WHOLE(pointer) asm("" : "+l"(pointer))
