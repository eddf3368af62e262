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
#if WARP == 64 && defined(cl_intel_required_subgroup_size)
#define UNROLL PRAGMA(nounroll)  // the driver for processors takes minutes over loops so wide
#else
#define UNROLL PRAGMA(unroll)
#endif
#if defined(SHUFFLES_LOCAL) && defined(cl_intel_required_subgroup_size)
// Without sub-groups, the driver for processors may vectorise a loop, and so reorder its sum.
#define UNROLL_BY(count) PRAGMA(clang loop vectorize(disable) interleave(disable))
#else
#define UNROLL_BY(count)
#endif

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

// dialect.py picks the forms of SHUFFLE_XOR and DOT4.
#if defined(SHUFFLES_PTX)
// NVIDIA's driver has no sub-groups, but its warps are there all the same.
#define WARP_SIZED
DEV float SHUFFLE_XOR(float value, int mask) {
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(mask));
  return value;
}
#elif defined(SHUFFLES_SUB_GROUPS)
#if BLOCKS_AT_ONCE == 1
// Half the threads get twice the registers, on those of Intel's cards that can.
#define WARP_SIZED __attribute__((intel_reqd_sub_group_size(WARP), annotate("num-thread-per-eu 4")))
#else
#define WARP_SIZED __attribute__((intel_reqd_sub_group_size(WARP)))
#endif
#define SHUFFLE_XOR(value, mask) sub_group_shuffle_xor(value, (uint)(mask))
#else
// Every thread of the block must call this. local_shuffles.py adds the first argument.
#define WARP_SIZED
DEV float SHUFFLE_XOR(LOCAL float* exchange, float value, int mask) {
  exchange[TID] = value;
  SYNC();
  value = exchange[TID ^ mask];
  SYNC();
  return value;
}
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

#if defined(__AMDGCN__) && defined(__has_builtin)
#define AMD_HAS(name) __has_builtin(__builtin_amdgcn_##name)
#else
#define AMD_HAS(name) 0
#endif

DEV int DOT4(int a, int b, int sum) {
#if defined(DOT_PTX)
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
#elif AMD_HAS(sudot4)  // RDNA 3 and later
  return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
#elif AMD_HAS(sdot4)
  return __builtin_amdgcn_sdot4(a, b, sum, false);
#elif defined(DOT_KHR) && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
  return sum + dot_4x8packed_ss_int((u32)a, (u32)b);
#else
  // Intel's compiler makes one dp4a of this. From shifted bytes it would first pack them again.
  const char4 x = as_char4(a), y = as_char4(b);
  return sum + x.s0 * y.s0 + x.s1 * y.s1 + x.s2 * y.s2 + x.s3 * y.s3;
#endif
}
