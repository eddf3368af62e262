// The vector layer: with lookup.h, all that differs between instruction sets. Arithmetic on these
// types is the compiler's own, so only what it cannot express is here, each with a portable form.
#pragma once
#include <cstdint>
#include <cstring>

#if defined(__AVX__)
#include <immintrin.h>
#endif

#define ESKER_INLINE inline __attribute__((always_inline))
#define ESKER_INLINE_LAMBDA __attribute__((always_inline))
#define ESKER_NOINLINE __attribute__((noinline))
#define ESKER_UNROLL _Pragma("GCC unroll 32")
#define ESKER_LOOP _Pragma("GCC unroll 1")

namespace esker {

#if defined(__AVX512VNNI__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

constexpr int kCacheLine = 64;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));
using Half = uint16_t;  // the bits of a float16

template <class Value = Floats>
ESKER_INLINE Value load(const void* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Value>
ESKER_INLINE void store(void* to, Value value) {
  std::memcpy(to, &value, sizeof value);
}

// Asks for all of it at once. Lines that another core has written would else come one by one, each
// taking longer than one from RAM.
template <bool kToWrite = false, class Item>
ESKER_INLINE void fetch(const Item* items, int64_t count) {
  auto line = uintptr_t(items) / kCacheLine * kCacheLine;
  for (; line < uintptr_t(items + count); line += kCacheLine)
    __builtin_prefetch(reinterpret_cast<const void*>(line), kToWrite);
}

ESKER_INLINE Floats splat(float value) { return value - Floats{}; }
ESKER_INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }

// Stops the compiler from reordering a sum, at the cost of spilling the terms, or reloading a
// value.
template <class Vector>
ESKER_INLINE void hold_in_register([[maybe_unused]] Vector& value) {
#if defined(__x86_64__)
  asm("" : "+v"(value));
#endif
}

// a * b + c.
ESKER_INLINE Floats fma(Floats a, Floats b, Floats c) {
#if defined(__AVX512VNNI__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#else
  return a * b + c;
#endif
}

ESKER_INLINE bool any(Ints mask) {
#if defined(__AVX512VNNI__)
  return _mm512_movepi32_mask(__m512i(mask));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(__m256(mask));
#else
  return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

// The float16 in the low and in the high half of each lane.
struct FloatPair {
  Floats low, high;
};

ESKER_INLINE FloatPair split_halves(Words words) {
#if defined(__AVX512VNNI__)
  return {_mm512_cvtph_ps(_mm512_cvtepi32_epi16(__m512i(words))),
          _mm512_cvtph_ps(_mm512_cvtepi32_epi16(__m512i(words >> 16)))};
#elif defined(__AVX2__)
  __m128i lows_first = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
  __m256i sorted = _mm256_shuffle_epi8(__m256i(words), _mm256_broadcastsi128_si256(lows_first));
  sorted = _mm256_permute4x64_epi64(sorted, 0b11'01'10'00);
  return {_mm256_cvtph_ps(_mm256_castsi256_si128(sorted)),
          _mm256_cvtph_ps(_mm256_extracti128_si256(sorted, 1))};
#else
  auto widen = [](Words half) {
    Ints magnitude = Ints(half & 0x7FFF);
    Ints normal = (magnitude << 13) + ((127 - 15) << 23);
    Ints subnormal = Ints(to_floats(magnitude) * 0x1p-24f);
    Ints bits = (magnitude < 0x0400 ? subnormal : normal) | ((magnitude >= 0x7C00) & 0x7F800000);
    return Floats(Words(bits) | (half & 0x8000) << 16);
  };
  return {widen(words), widen(words >> 16)};
#endif
}

ESKER_INLINE Floats load_halves(const Half* from) {
#if defined(__AVX512VNNI__)
  return _mm512_cvtph_ps(load<__m256i>(from));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(load<__m128i>(from));
#else
  return split_halves(Words{from[0], from[1], from[2], from[3]}).low;
#endif
}

ESKER_INLINE Floats splat_half(Half half) {
#if defined(__AVX2__)
  return splat(_cvtsh_ss(half));
#else
  return split_halves(Words{} + half).low;
#endif
}

ESKER_INLINE Ints load_signed_bytes(const void* from) {
#if defined(__AVX512VNNI__)
  return Ints(_mm512_cvtepi8_epi32(load<__m128i>(from)));
#elif defined(__AVX2__)
  return Ints(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(from))));
#else
  using Narrow = int8_t __attribute__((vector_size(kLanes)));
  return __builtin_convertvector(load<Narrow>(from), Ints);
#endif
}

// Consecutive 16-bit values, each in the low half of a lane.
ESKER_INLINE Words load_shorts(const void* from) {
#if defined(__AVX512VNNI__)
  return Words(_mm512_cvtepu16_epi32(load<__m256i>(from)));
#elif defined(__AVX2__)
  return Words(_mm256_cvtepu16_epi32(load<__m128i>(from)));
#else
  using Narrow = uint16_t __attribute__((vector_size(2 * kLanes)));
  return __builtin_convertvector(load<Narrow>(from), Words);
#endif
}

// Rounds to the nearest, ties to even.
ESKER_INLINE void store_halves(Half* to, Floats values) {
#if defined(__AVX512VNNI__)
  store(to, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  store(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#else
  Words magnitude = Words(values) & 0x7FFFFFFF;
  Words normal = (magnitude - ((127 - 15) << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  // The last place of 0.5 is float16's smallest step, so the addition does the rounding.
  Words subnormal = Words(Floats(magnitude) + 0.5f) - Words(splat(0.5f));
  Words bits = Floats(magnitude) < 0x1p-14f ? subnormal : normal;
  bits = Floats(magnitude) < 0x1p16f ? bits : 0x7C00 | (Words(values != values) & 0x0200);
  for (int i = 0; i < kLanes; ++i) to[i] = bits[i] | (Words(values)[i] >> 16 & 0x8000);
#endif
}

// Reads 16 bytes at each lane's address. Lane i of words[j] gets word j of those at address(i).
template <class Address>
ESKER_INLINE void load_transposed(Address address, Words* words) {
#if defined(__AVX512VNNI__)
  auto gather = [&](int i) ESKER_INLINE_LAMBDA {
    __m512i all = _mm512_castsi128_si512(load<__m128i>(address(i)));
    all = _mm512_inserti32x4(all, load<__m128i>(address(i + 4)), 1);
    all = _mm512_inserti32x4(all, load<__m128i>(address(i + 8)), 2);
    return _mm512_inserti32x4(all, load<__m128i>(address(i + 12)), 3);
  };
  __m512i a = gather(0), b = gather(1), c = gather(2), d = gather(3);
  __m512i ab01 = _mm512_unpacklo_epi32(a, b), ab23 = _mm512_unpackhi_epi32(a, b);
  __m512i cd01 = _mm512_unpacklo_epi32(c, d), cd23 = _mm512_unpackhi_epi32(c, d);
  words[0] = Words(_mm512_unpacklo_epi64(ab01, cd01));
  words[1] = Words(_mm512_unpackhi_epi64(ab01, cd01));
  words[2] = Words(_mm512_unpacklo_epi64(ab23, cd23));
  words[3] = Words(_mm512_unpackhi_epi64(ab23, cd23));
#elif defined(__AVX2__)
  auto gather = [&](int i) ESKER_INLINE_LAMBDA {
    __m256i all = _mm256_castsi128_si256(load<__m128i>(address(i)));
    return _mm256_inserti128_si256(all, load<__m128i>(address(i + 4)), 1);
  };
  __m256i a = gather(0), b = gather(1), c = gather(2), d = gather(3);
  __m256i ab01 = _mm256_unpacklo_epi32(a, b), ab23 = _mm256_unpackhi_epi32(a, b);
  __m256i cd01 = _mm256_unpacklo_epi32(c, d), cd23 = _mm256_unpackhi_epi32(c, d);
  words[0] = Words(_mm256_unpacklo_epi64(ab01, cd01));
  words[1] = Words(_mm256_unpackhi_epi64(ab01, cd01));
  words[2] = Words(_mm256_unpacklo_epi64(ab23, cd23));
  words[3] = Words(_mm256_unpackhi_epi64(ab23, cd23));
#else
  Words a = load<Words>(address(0)), b = load<Words>(address(1));
  Words c = load<Words>(address(2)), d = load<Words>(address(3));
  Words ab01 = {a[0], b[0], a[1], b[1]}, ab23 = {a[2], b[2], a[3], b[3]};
  Words cd01 = {c[0], d[0], c[1], d[1]}, cd23 = {c[2], d[2], c[3], d[3]};
  words[0] = Words{ab01[0], ab01[1], cd01[0], cd01[1]};
  words[1] = Words{ab01[2], ab01[3], cd01[2], cd01[3]};
  words[2] = Words{ab23[0], ab23[1], cd23[0], cd23[1]};
  words[3] = Words{ab23[2], ab23[3], cd23[2], cd23[3]};
#endif
}

// The float16 at each lane's address, after which 14 more bytes may be read.
template <class Address>
ESKER_INLINE Floats gather_halves(Address address) {
#if defined(__AVX2__) && !defined(__AVX512VNNI__)
  __m128i halves = _mm_cvtsi32_si128(load<int32_t>(address(0)));
  auto half = [&](int lane) ESKER_INLINE_LAMBDA { return load<Half>(address(lane)); };
  halves = _mm_insert_epi16(_mm_insert_epi16(halves, half(1), 1), half(2), 2);
  halves = _mm_insert_epi16(_mm_insert_epi16(halves, half(3), 3), half(4), 4);
  halves = _mm_insert_epi16(_mm_insert_epi16(halves, half(5), 5), half(6), 6);
  return _mm256_cvtph_ps(_mm_insert_epi16(halves, half(7), 7));
#else
  Words words[4];
  load_transposed(address, words);
  return split_halves(words[0]).low;
#endif
}

// In each lane, the sum of products of four unsigned `codes` with four signed bytes of `x`.
// A PartialDot holds such sums while they stay within kPartialLimit for each pair of bytes.
// `total` multiplies a lane's sum by its factor, which is stored times kPartialOnes.
#if defined(__AVX512VNNI__)
using PartialDot = Ints;
constexpr int kPartialLimit = INT32_MAX / 2;
constexpr uint32_t kPartialOnes = 1;
constexpr bool kFactorsAreFree = false;

ESKER_INLINE PartialDot add_products(PartialDot sum, Words codes, Words x) {
  return Ints(_mm512_dpbusd_epi32(__m512i(sum), __m512i(codes), __m512i(x)));
}

ESKER_INLINE Ints total(PartialDot sum, PartialDot factors) { return sum * factors; }

// A lane of a PartialDot, from its sums for the first two bytes and for the last two.
ESKER_INLINE uint32_t partial_lane(int first, int last) { return first + last; }
#else
using PartialDot = Shorts;
constexpr int kPartialLimit = INT16_MAX;
constexpr uint32_t kPartialOnes = 0x00010001;
constexpr bool kFactorsAreFree = true;  // the multiplication also adds up the halves

ESKER_INLINE PartialDot add_products(PartialDot sum, Words codes, Words x) {
#if defined(__AVX2__)
  return sum + Shorts(_mm256_maddubs_epi16(__m256i(codes), __m256i(x)));
#elif defined(__AVX__)
  return sum + Shorts(_mm_maddubs_epi16(__m128i(codes), __m128i(x)));
#else
  Shorts even = Shorts(codes & 0x00FF00FF) * (Shorts(x << 8) >> 8);
  return sum + even + Shorts(codes >> 8 & 0x00FF00FF) * (Shorts(x) >> 8);
#endif
}

ESKER_INLINE Ints total(PartialDot sum, PartialDot factors) {
#if defined(__AVX2__)
  return Ints(_mm256_madd_epi16(__m256i(sum), __m256i(factors)));
#elif defined(__AVX__)
  return Ints(_mm_madd_epi16(__m128i(sum), __m128i(factors)));
#else
  return ((Ints(Words(sum) << 16) >> 16) + (Ints(sum) >> 16)) * (Ints(factors) >> 16);
#endif
}

ESKER_INLINE uint32_t partial_lane(int first, int last) {
  return uint16_t(first) | uint32_t(last) << 16;
}
#endif

}  // namespace esker
