// The kit's kernels as OpenCL C.
#pragma once
#pragma OPENCL FP_CONTRACT OFF

typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef long i64;

#define GLOBAL __global
#define LOCAL __local
#define DEV static inline __attribute__((always_inline))
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define KERNEL(name, threads, ...)                                                    \
  __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) WARP_SIZED void JOIN( \
      esker_, name)(__VA_ARGS__)
#define SHARED(type, name, count) __local type name[count] ALIGNED(16)
#define PRAGMA(text) _Pragma(#text)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(count)

#define TID ((int)get_local_id(0))
#define BID_X ((int)get_group_id(0))
#define BID_Y ((int)get_group_id(1))

#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#define SYNC_GLOBAL() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define LOCAL_INCREMENT(counter) atomic_inc(counter)
#if defined(__opencl_c_atomic_scope_all_devices) && defined(__opencl_c_atomic_order_seq_cst)
#define SYSTEM_FENCE() \
  atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_seq_cst, memory_scope_all_devices)
#else
#define SYSTEM_FENCE() mem_fence(CLK_GLOBAL_MEM_FENCE)
#endif

// NVIDIA's driver has no sub-groups, but its warps are there all the same.
#if INLINE_PTX
#define WARP_SIZED
DEV float SHUFFLE_XOR(float value, int mask) {
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(mask));
  return value;
}
#else
#define WARP_SIZED __attribute__((intel_reqd_sub_group_size(WARP)))
#define SHUFFLE_XOR(value, mask) sub_group_shuffle_xor(value, (uint)(mask))
#endif

#define FMA fma
#define FMAX fmax
#define FMIN fmin
#define FABS fabs
#define RINT rint
#define SQRT sqrt
#define EXP exp
#define LOG log
#define LOG1P log1p
#define SIN sin
#define COS cos

typedef struct ALIGNED(16) {
  u32 v[4];
} Words;

#define READ(pointer) (*(pointer))

DEV Words read_words(GLOBAL const void* p) { return *(GLOBAL const Words*)p; }

DEV Words read_fresh_words(GLOBAL const void* p) {
  const uint4 bits = *(GLOBAL const volatile uint4*)p;
  const Words words = {{bits.x, bits.y, bits.z, bits.w}};
  return words;
}

DEV float from_half(u32 bits) {
  const u16 low = (u16)bits;
  return vload_half(0, (const __private half*)&low);
}

DEV u16 to_half(float value) {
  u16 bits;
  vstore_half_rte(value, 0, (__private half*)&bits);
  return bits;
}

DEV int DOT4(int a, int b, int sum) {
  UNROLL for (int shift = 0; shift < 32; shift += 8) sum += (char)(a >> shift) * (char)(b >> shift);
  return sum;
}
