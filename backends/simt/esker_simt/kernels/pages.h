// Finds keys and values in their pages, which esker.tensor.kv describes. -DHEAD is the size of a
// head, and -DKEY_BITS and -DVALUE_BITS give the format.
#pragma once
#include "common.h"

#define QUADS (HEAD / 4)
#define OCTETS (HEAD / 8)

typedef struct {
  GLOBAL const u64* table;
  int sequence, offset, heads;
} Pages;

// The address of the layer's part of a page, plus a token's place in that page.
typedef u64 Place;

DEV Place place_of(Pages pages, int position) {
  const u64 page = pages.table[position / PAGE_TOKENS * MAX_SEQUENCES + pages.sequence];
  return page + pages.offset + position % PAGE_TOKENS;
}

// One head of one token. Those of the page's later tokens follow it.
typedef struct {
  GLOBAL u8* codes;
  GLOBAL u16* scales;
  int bits;
} Vector;

DEV Vector vector_at(Place place, int bits, int heads, int head) {
  GLOBAL u8* start = (GLOBAL u8*)(place - place % PAGE_TOKENS);
  const int index = head * PAGE_TOKENS + (int)(place % PAGE_TOKENS), bytes = HEAD * bits / 8;
  GLOBAL u16* scales = (GLOBAL u16*)(start + heads * PAGE_TOKENS * bytes);
  const Vector vector = {start + index * bytes, scales + index * (HEAD / 32), bits};
  return vector;
}

DEV Vector key_at(Place place, int heads, int head) {
  return vector_at(place, KEY_BITS, heads, head);
}

DEV Vector value_at(Place place, int heads, int head) {
  const int key_bytes = HEAD * KEY_BITS / 8 + (KEY_BITS < 16 ? HEAD / 16 : 0);
  return vector_at(place + heads * PAGE_TOKENS * key_bytes, VALUE_BITS, heads, head);
}

DEV Floats read_quad(Vector vector, int quad) {
  if (vector.bits == 16) {
    const u64 bits = READ((GLOBAL const u64*)vector.codes + quad);
    return from_halves((u32)bits, (u32)(bits >> 32));
  }
  const u32 codes = vector.bits == 8 ? READ((GLOBAL const u32*)vector.codes + quad)
                                     : READ((GLOBAL const u16*)vector.codes + quad);
  Floats values;
  UNROLL for (int i = 0; i < 4; i++) {
    values.v[i] = vector.bits == 8 ? (float)(signed char)(codes >> 8 * i)
                                   : (float)(codes >> 4 * i & 15) - 7.5f;
  }
  return scaled(from_half(READ((GLOBAL const u16*)vector.scales + quad / 8)), values);
}

// Eight values as float16, whatever the format.
DEV Words read_octet(Vector vector, int octet) {
  if (vector.bits == 16) return read_words(vector.codes + 16 * octet);
  Words halves;
  UNROLL for (int i = 0; i < 2; i++) {
    const Floats values = read_quad(vector, 2 * octet + i);
    halves.v[2 * i] = to_half(values.v[0]) | (u32)to_half(values.v[1]) << 16;
    halves.v[2 * i + 1] = to_half(values.v[2]) | (u32)to_half(values.v[3]) << 16;
  }
  return halves;
}
