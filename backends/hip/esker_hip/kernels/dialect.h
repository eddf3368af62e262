// The kit's kernels as HIP C++, for hipRTC with no headers.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define GLOBAL
#define LOCAL
#define DEV static __device__ inline __attribute__((always_inline))
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define KERNEL(name, threads, ...) \
  extern "C" __global__ void __launch_bounds__(threads) JOIN(esker_, name)(__VA_ARGS__)
#define SHARED(type, name, count) __shared__ ALIGNED(16) type name[count]
#define PRAGMA(text) _Pragma(#text)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(count) PRAGMA(unroll count)

#define TID ((int)__builtin_amdgcn_workitem_id_x())
#define BID_X ((int)__builtin_amdgcn_workgroup_id_x())
#define BID_Y ((int)__builtin_amdgcn_workgroup_id_y())

#define SYNC() __syncthreads()
#define SYNC_GLOBAL() __syncthreads()
#define SHUFFLE_XOR(value, mask) __shfl_xor(value, mask, WARP)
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
#define SIN sinf
#define COS cosf
#define as_float __uint_as_float

typedef struct ALIGNED(16) {
  u32 v[4];
} Words;

// An address taken from a table might be in shared memory, for all that the compiler knows. It
// would then use flat loads, which also wait for shared memory.
#define NOT_SHARED __attribute__((address_space(1)))

template <typename Value>
DEV Value READ(const Value* p) {
  return *(const NOT_SHARED Value*)p;
}

typedef u32 WordVector __attribute__((ext_vector_type(4)));

DEV Words as_words(WordVector bits) { return {{bits.x, bits.y, bits.z, bits.w}}; }
DEV Words read_words(const void* p) { return as_words(READ((const WordVector*)p)); }

// A volatile load passes by the nearer caches, and L2 keeps no coherent host memory.
DEV Words read_fresh_words(const void* p) {
  return as_words(*(const volatile NOT_SHARED WordVector*)p);
}

DEV float from_half(u32 bits) { return __builtin_bit_cast(_Float16, (u16)bits); }
DEV u16 to_half(float value) { return __builtin_bit_cast(u16, (_Float16)value); }

DEV int DOT4(int a, int b, int sum) {
#if __has_builtin(__builtin_amdgcn_sudot4)  // RDNA 3 and later
  return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
#elif __has_builtin(__builtin_amdgcn_sdot4)  // Vega 20, CDNA, Navi 12 and 14, RDNA 2
  return __builtin_amdgcn_sdot4(a, b, sum, false);
#else
  UNROLL for (int shift = 0; shift < 32; shift += 8) {
    sum += (signed char)(a >> shift) * (signed char)(b >> shift);
  }
  return sum;
#endif
}

// Each byte of `picks`, if under 8, picks one of the eight bytes.
DEV u32 permute(u32 low, u32 high, u32 picks) { return __builtin_amdgcn_perm(high, low, picks); }

DEV u32 look_up_lowest(Words table, u32 packed) {
  const u32 within = packed & 0x07070707u, halves = 0x03020100u | (packed >> 1 & 0x04040404u);
  return permute(permute(table.v[0], table.v[1], within), permute(table.v[2], table.v[3], within),
                 halves);
}

#define LOOK_UP_NIBBLES look_up_nibbles
DEV void look_up_nibbles(Words table, u32 packed, u32* of_low, u32* of_high) {
  *of_low = look_up_lowest(table, packed);
  *of_high = look_up_lowest(table, packed >> 4);
}
