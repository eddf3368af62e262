// Kernels that each show one thing about the dialect or the driver.
#include "common.h"

KERNEL(product_then_sum, 64, GLOBAL const float* a, GLOBAL const float* b, GLOBAL float* c) {
  c[TID] = a[TID] * b[TID] + c[TID];
}

KERNEL(fused, 64, GLOBAL const float* a, GLOBAL const float* b, GLOBAL float* c) {
  c[TID] = FMA(a[TID], b[TID], c[TID]);
}

KERNEL(byte_products, 64, GLOBAL const int* a, GLOBAL const int* b, GLOBAL int* c) {
  c[TID] = DOT4(a[TID], b[TID], c[TID]);
}

KERNEL(double_at, 64, GLOBAL const u64* table) { ((GLOBAL int*)table[0])[TID] *= 2; }

KERNEL(increment_at, 64, GLOBAL const u64* table) { ((GLOBAL int*)table[0])[TID] += 1; }

// Gives up after some seconds.
KERNEL(await_host, 64, GLOBAL volatile int* flag) {
  for (int left = 0x7fffffff; TID == 0 && left > 0 && !*flag; left--) continue;
  SYNC_GLOBAL();
}
