// Table lookups and byte arithmetic: the part of the vector layer that codebook types need.
#pragma once
#include "simd.h"

namespace esker {

using Octets = uint8_t __attribute__((vector_size(4 * kLanes)));
using UnsignedShorts = uint16_t __attribute__((vector_size(4 * kLanes)));

// 16 bytes, repeated to fill a vector.
struct ByteTable {
  Octets bytes;

  void set(int index, int value) {
    for (int i = index; i < 4 * kLanes; i += 16) bytes[i] = value;
  }
};

// Within each 16 bytes, byte i becomes bytes[places[i]]. No place is above 15.
#if defined(__AVX__)
ESKER_INLINE Words shuffle_bytes(Words bytes, Words places) {
#if defined(__AVX512VNNI__)
  return Words(_mm512_shuffle_epi8(__m512i(bytes), __m512i(places)));
#elif defined(__AVX2__)
  return Words(_mm256_shuffle_epi8(__m256i(bytes), __m256i(places)));
#else
  return Words(_mm_shuffle_epi8(__m128i(bytes), __m128i(places)));
#endif
}
#else
ESKER_NOINLINE inline Words shuffle_bytes(Words bytes, Words places) {
  uint8_t from[16], to[16];
  store(from, bytes);
  store(to, places);
  for (uint8_t& byte : to) byte = from[byte];
  return load<Words>(to);
}
#endif

ESKER_INLINE Words look_up_nibbles(const ByteTable& table, Words nibbles) {
  return shuffle_bytes(Words(table.bytes), nibbles);
}

// In each lane, byte i becomes the byte that byte i of `places` names: 0x03020100 changes nothing.
ESKER_INLINE Words pick_bytes(Words words, uint32_t places) {
#if defined(__AVX__)
  Words lane_starts;
  ESKER_UNROLL
  for (int i = 0; i < kLanes; ++i) lane_starts[i] = i % 4 * 0x04040404;
  return shuffle_bytes(words, lane_starts + places);
#else
  auto moved = [&](int to) { return (words >> 8 * (places >> to & 3) & 0xFF) << to; };
  return moved(0) | moved(8) | moved(16) | moved(24);
#endif
}

ESKER_INLINE Words repeat_byte(Words words, int index) {
  return pick_bytes(words, index * 0x01010101);
}

// Byte `index` of each lane, times kOnes, whose own bytes are 0 or 1.
template <uint32_t kOnes = 1>
ESKER_INLINE Words widen_byte(Words words, int index) {
#if defined(__AVX__)
  return pick_bytes(words, 0x80808080 ^ (0x80 | index) * kOnes);  // a shuffle's 0x80 gives zero
#else
  return (words >> 8 * index & 0xFF) * kOnes;
#endif
}

// In each byte, zero - size if `signs` has the one bit that `bits` has there, or else zero + size.
ESKER_INLINE Words around(uint8_t zero, Words sizes, Words signs, uint32_t bits) {
#if defined(__AVX512VNNI__)
  __mmask64 negative = _mm512_test_epi8_mask(__m512i(signs), _mm512_set1_epi32(bits));
  return Words(_mm512_mask_sub_epi8(__m512i(Octets(sizes) + zero), negative, _mm512_set1_epi8(zero),
                                    __m512i(sizes)));
#elif defined(__AVX2__)
  // The addition carries a set bit to the top. It leaves no byte zero, which would zero the size.
  Words carried = (signs & bits) + (0x80808080 - bits + (bits >> 7 & 0x01010101));
  return Words(Octets(_mm256_sign_epi8(__m256i(sizes), __m256i(carried))) + zero);
#else
  Octets negative = Octets(Octets(signs & bits) != 0);
  return Words((Octets(sizes) ^ negative) - negative + zero);
#endif
}

#if defined(__AVX512VBMI__)
// The bits of `set` under the mask, and the others of `clear`. GCC would take two instructions.
ESKER_INLINE Words select(uint32_t mask, Words set, Words clear) {
  return Words(
      _mm512_ternarylogic_epi32(__m512i(set), __m512i(clear), _mm512_set1_epi32(mask), 0xE4));
}

// In each lane, byte i becomes the eight bits from bit `first` plus byte i of `places` on. Bits
// beyond the lane are of no use.
ESKER_INLINE Words bytes_from_bits(Words words, int first, uint32_t places) {
  Octets starts = Octets(_mm512_set1_epi64(uint64_t{places + 0x20202020} << 32 | places));
  return Words(_mm512_multishift_epi64_epi8(__m512i(starts + uint8_t(first)), __m512i(words)));
}

// An index is a byte of `lower`, under a byte of `upper`. Its bits from kEntries up are ignored.
template <int kEntries>
ESKER_INLINE Words look_up_bytes(const uint8_t* table, Words lower, Words upper = Words{}) {
  constexpr int kHalf = kEntries / 2;
  if constexpr (kEntries == 64) {
    return Words(_mm512_permutexvar_epi8(__m512i(lower), load<__m512i>(table)));
  } else {
    __mmask64 is_later = kHalf < 256
                             ? _mm512_movepi8_mask(__m512i(lower * (128 / kHalf)))
                             : _mm512_test_epi8_mask(__m512i(upper), _mm512_set1_epi8(kHalf >> 8));
    __m512i earlier = __m512i(look_up_bytes<kHalf>(table, lower, upper));
    if constexpr (kHalf == 64)
      return Words(_mm512_mask_permutexvar_epi8(earlier, is_later, __m512i(lower),
                                                load<__m512i>(table + kHalf)));
    __m512i later = __m512i(look_up_bytes<kHalf>(table + kHalf, lower, upper));
    return Words(_mm512_mask_blend_epi8(is_later, earlier, later));
  }
}
#endif

// Each byte has seven bits. The eighth makes the number of ones even.
ESKER_INLINE Words with_parity(Words sevens) {
#if defined(__GFNI__)
  __m512i sums = _mm512_set1_epi64(0x01020408'1020407F);  // a byte for each bit of the result
  return Words(_mm512_gf2p8affine_epi64_epi8(__m512i(sevens), sums, 0));
#else
  Words parity = sevens ^ sevens << 4;
  parity ^= parity << 2;
  return sevens | ((parity ^ parity << 1) & 0x80808080);
#endif
}

// A word's low 28 bits as four groups of seven, each in a byte with its parity.
ESKER_INLINE Words sevens_with_parity(Words word) {
#if defined(__AVX512VBMI__) && defined(__GFNI__)
  return with_parity(bytes_from_bits(word, 0, 0x150E0700));
#else
  Words halves = (word & 0x3FFF) | (word << 2 & 0x3FFF0000);
  return with_parity((halves & 0x007F007F) | (halves << 1 & 0x7F007F00));
#endif
}

// Pairs of 16-bit indices in each lane. They are all worked out before the first lookup, which
// would otherwise wait for each of them to pass through memory.
template <int kPairs>
struct IndexPairs {
  template <class PairAt>
  ESKER_INLINE explicit IndexPairs(PairAt pair_at) {
    ESKER_UNROLL
    for (int i = 0; i < kPairs; ++i) at[i] = pair_at(i);
    asm("" : "+m"(at));  // loading an index costs less than extracting it
  }

  Words at[kPairs];
};

// A table whose entries are four nibbles, each in a byte of its own.
class NibbleTable {
 public:
  static constexpr int kCapacity = 2048;

  void set(int index, uint32_t entry) {
    entries_[index] = entry;
    if (index < kPermuted) packed_[index] = entry | entry >> 12;
  }

  // Each lane of `indices` holds two, of 16 bits, below kEntries. out[0] is for the lower.
  template <int kEntries>
  ESKER_INLINE void look_up(const Words& indices, Words* out) const {
#if defined(__AVX512VNNI__)
    if constexpr (kEntries <= kPermuted) {
      Words both = Words(permute<kEntries>(packed_, __m512i(indices)));
      UnsignedShorts shifts = UnsignedShorts(Words{} + (4 << 16));
      out[0] = Words(UnsignedShorts(pick_bytes(both, 0x01000100)) >> shifts) & 0x0F0F0F0F;
      out[1] = Words(UnsignedShorts(pick_bytes(both, 0x03020302)) >> shifts) & 0x0F0F0F0F;
    } else {
      out[0] = Words(_mm512_i32gather_epi32(__m512i(indices & 0xFFFF), entries_, 4));
      out[1] = Words(_mm512_i32gather_epi32(__m512i(indices >> 16), entries_, 4));
    }
#else
    auto halves = reinterpret_cast<const Index*>(&indices);
    out[0] = gather(halves);
    out[1] = gather(halves + 1);
#endif
  }

 private:
  using Index = uint16_t __attribute__((may_alias));
  static constexpr int kPermuted = 512;  // up to here, AVX-512 permutes faster than it gathers

#if defined(__AVX512VNNI__)
  template <int kEntries>
  static ESKER_INLINE __m512i permute(const uint16_t* table, __m512i indices) {
    if constexpr (kEntries == 64) {
      return _mm512_permutex2var_epi16(load<__m512i>(table), indices, load<__m512i>(table + 32));
    } else {
      constexpr int kHalf = kEntries / 2;
      return _mm512_mask_blend_epi16(_mm512_test_epi16_mask(indices, _mm512_set1_epi16(kHalf)),
                                     permute<kHalf>(table, indices),
                                     permute<kHalf>(table + kHalf, indices));
    }
  }
#elif defined(__AVX2__)
  // AVX2's own gather is slower than this on AMD, and on Intel with the Downfall microcode.
  ESKER_INLINE Words gather(const Index* indices) const {
    auto entry = [&](int lane) { return _mm256_set1_epi32(entries_[indices[2 * lane]]); };
    auto two = [&](int lane) { return _mm256_blend_epi32(entry(lane), entry(lane + 1), 0xAA); };
    auto four = [&](int lane) { return _mm256_blend_epi32(two(lane), two(lane + 2), 0xCC); };
    return Words(_mm256_blend_epi32(four(0), four(4), 0xF0));
  }
#else
  ESKER_INLINE Words gather(const Index* indices) const {
    auto entry = [&](int lane) { return entries_[indices[2 * lane]]; };
    return Words{entry(0), entry(1), entry(2), entry(3)};
  }
#endif

  alignas(kCacheLine) uint16_t packed_[kPermuted];
  uint32_t entries_[kCapacity];
};

}  // namespace esker
