// The kit's kernels as SYCL's free-function kernels. SPIR-V's built-ins stand in for sycl.hpp,
// which takes far longer to read than a kernel does to build.
#pragma once
#pragma clang fp contract(off)

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef long i64;

#define GLOBAL __attribute__((opencl_global))
#define LOCAL __attribute__((opencl_local))
#define DEV static inline __attribute__((always_inline))
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define KERNEL(name, threads, ...)                                                        \
  extern "C" [[clang::always_inline, __sycl_detail__::add_ir_attributes_function(         \
                                         "sycl-nd-range-kernel", "sycl-sub-group-size",   \
                                         "sycl-work-group-size", 2, WARP, threads)]] void \
  JOIN(esker_, name)(__VA_ARGS__)
#define PRAGMA(text) _Pragma(#text)
#if WARP == 64  // only the driver for processors, which takes minutes over unrolled loops so wide
#define UNROLL _Pragma("nounroll")
#define UNROLL_BY(count) UNROLL
#else
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(count)
#endif

extern "C" SYCL_EXTERNAL LOCAL u8* __sycl_allocateLocalMemory(u64 bytes, u64 alignment);
#define SHARED(type, name, count) \
  LOCAL type* const name = (LOCAL type*)__sycl_allocateLocalMemory(sizeof(type) * (count), 16)

// Functions, not sycl.hpp's variables: those land in the wrong storage class, which crashes older
// compilers for Arc.
SYCL_EXTERNAL __attribute__((const)) u64 __spirv_BuiltInLocalInvocationId(int dimension);
SYCL_EXTERNAL __attribute__((const)) u64 __spirv_BuiltInWorkgroupId(int dimension);
#define TID ((int)__spirv_BuiltInLocalInvocationId(0))
#define BID_X ((int)__spirv_BuiltInWorkgroupId(0))
#define BID_Y ((int)__spirv_BuiltInWorkgroupId(1))

// SPIR-V's numbers for scopes and for memory semantics.
enum { SCOPE_SYSTEM = 0, SCOPE_BLOCK = 2, SCOPE_WARP = 3 };
enum { ORDER_RELAXED = 0, ORDER_TOTAL = 0x10, OF_LOCAL = 0x100, OF_GLOBAL = 0x200 };

#define SYNC() __spirv_ControlBarrier(SCOPE_BLOCK, SCOPE_BLOCK, ORDER_TOTAL | OF_LOCAL)
#define SYNC_GLOBAL() \
  __spirv_ControlBarrier(SCOPE_BLOCK, SCOPE_BLOCK, ORDER_TOTAL | OF_LOCAL | OF_GLOBAL)
#define SYSTEM_FENCE() __spirv_MemoryBarrier(SCOPE_SYSTEM, ORDER_TOTAL | OF_GLOBAL)
#define LOCAL_INCREMENT(counter) __spirv_AtomicIAdd(counter, SCOPE_BLOCK, ORDER_RELAXED, 1)

DEV float SHUFFLE_XOR(float value, int mask) {
  return __spirv_GroupNonUniformShuffleXor(SCOPE_WARP, value, (u32)mask);
}

#define FMA __spirv_ocl_fma
#define FMAX __spirv_ocl_fmax
#define FMIN __spirv_ocl_fmin
#define FABS __spirv_ocl_fabs
#define RINT __spirv_ocl_rint
#define SQRT __spirv_ocl_sqrt
#define EXP __spirv_ocl_exp
#define LOG __spirv_ocl_log
#define LOG1P __spirv_ocl_log1p
#define SIN __spirv_ocl_sin
#define COS __spirv_ocl_cos

DEV float as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
DEV float from_half(u32 bits) { return __builtin_bit_cast(_Float16, (u16)bits); }
DEV u16 to_half(float value) { return __builtin_bit_cast(u16, (_Float16)value); }

typedef struct ALIGNED(16) {
  u32 v[4];
} Words;
typedef u32 WordVector __attribute__((ext_vector_type(4)));

#define READ(pointer) (*(pointer))

DEV Words as_words(WordVector bits) { return {{bits.x, bits.y, bits.z, bits.w}}; }
DEV Words read_words(GLOBAL const void* p) { return as_words(*(GLOBAL const WordVector*)p); }
DEV Words read_fresh_words(GLOBAL const void* p) {
  return as_words(*(GLOBAL const volatile WordVector*)p);
}

#if INTEGER_DOT
SYCL_EXTERNAL int __spirv_SDotKHR(int a, int b, int packing);
DEV int DOT4(int a, int b, int sum) { return sum + __spirv_SDotKHR(a, b, 0); }
#else
// Written so, Intel's compiler for cards finds the instruction itself, and repacks no bytes.
DEV int DOT4(int a, int b, int sum) {
  typedef signed char Bytes __attribute__((ext_vector_type(4)));
  const Bytes x = __builtin_bit_cast(Bytes, a), y = __builtin_bit_cast(Bytes, b);
  return sum + x.s0 * y.s0 + x.s1 * y.s1 + x.s2 * y.s2 + x.s3 * y.s3;
}
#endif
