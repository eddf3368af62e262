// The card's side of the mailbox that esker_dispatch.h describes.
#include "common.h"

#define IN_FLIGHT 4

enum { ABORT, PROGRESS, LATE_LAYER };
enum { RUNG, ORDERED, COMPUTED };

typedef struct {
  i64 record, slot_address, expert, victim;
} Order;

typedef struct {
  GLOBAL volatile int* control;
  int layer;
  int rounds;     // of polling, before giving up
  int renewable;  // whether the host's progress starts the count again
} Patience;

#ifndef READ_SIGNAL
// Once it is not zero, later loads see all that the host wrote before it.
#define READ_SIGNAL read_signal
DEV int read_signal(GLOBAL volatile int* signal) {
  const int value = *signal;
  if (value) SYSTEM_FENCE();
  return value;
}
#endif

// One thread calls this. Zero means that the step is lost, and every other wait ends too.
DEV int await_signal(GLOBAL volatile int* signal, Patience patience) {
  int progress = -1;
  for (int left = patience.rounds; left > 0; left--) {
    for (int poll = 0; poll < 64; poll++) {
      const int value = READ_SIGNAL(signal);
      if (value) return value;
    }
    if (patience.control[ABORT]) return 0;
    if (patience.renewable && patience.control[PROGRESS] != progress) {
      progress = patience.control[PROGRESS];
      left = patience.rounds;
    }
  }
  patience.control[LATE_LAYER] = patience.layer + 1;
  SYSTEM_FENCE();
  patience.control[ABORT] = 1;
  return 0;
}

// By the whole block. A load over the bus takes microseconds, so a thread's all start together.
DEV void copy_mail(GLOBAL void* target, GLOBAL const void* source, int quads) {
  for (int first = TID; first < quads; first += IN_FLIGHT * THREADS) {
    Words held[IN_FLIGHT];
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      const int at = first + i * THREADS;
      if (at < quads) held[i] = read_fresh_words((GLOBAL const Words*)source + at);
    }
    UNROLL for (int i = 0; i < IN_FLIGHT; i++) {
      const int at = first + i * THREADS;
      if (at < quads) ((GLOBAL Words*)target)[at] = held[i];
    }
  }
}

// Makes the table say what will be true once the order is carried out.
DEV void enter_order(Order order, GLOBAL u64* table, int up_offset, int down_offset) {
  table[3 * order.expert] = order.slot_address;
  table[3 * order.expert + 1] = order.slot_address + up_offset;
  table[3 * order.expert + 2] = order.slot_address + down_offset;
  for (int part = 0; part < 3 && order.victim >= 0; part++) table[3 * order.victim + part] = 0;
}

// `table` is that of all layers, in which this one starts at expert `first`. The orders are left
// in device memory, for `pull`.
KERNEL(ring, THREADS, GLOBAL const float* x, GLOBAL const int* ids, GLOBAL int* left, int pairs,
       int values, GLOBAL u64* table, int first, int up_offset, int down_offset,
       GLOBAL Order* orders, GLOBAL int* order_count, GLOBAL int* routes, GLOBAL float* inputs,
       GLOBAL const Order* posted_orders, GLOBAL volatile int* signals,
       GLOBAL volatile int* control, int layer, int rounds, int renewable) {
  SHARED(float, scratch, THREADS / WARP);
  SHARED(int, count, 1);
  float missed = 0.0f;
  for (int pair = TID; pair < pairs; pair += THREADS) {
    routes[pair] = ids[pair];
    if (ids[pair] >= 0 && !table[3 * (first + ids[pair])]) missed = 1.0f;
  }
  const bool any_missed = block_max(missed, scratch) > 0.0f;
  if (any_missed) copy_mail(inputs, x, values / 4);
  SYSTEM_FENCE();
  SYNC();

  if (TID == 0) {
    signals[RUNG] = 1;
    const Patience patience = {control, layer, rounds, renewable};
    const int ordered = any_missed ? await_signal(signals + ORDERED, patience) : 0;
    *order_count = count[0] = ordered ? ordered - 1 : 0;
  }
  SYNC_GLOBAL();
  copy_mail(orders, posted_orders, count[0] * (int)(sizeof(Order) / sizeof(Words)));
  SYNC_GLOBAL();
  for (int i = TID; i < count[0]; i += THREADS) {
    enter_order(orders[i], table, up_offset, down_offset);
  }
  SYNC_GLOBAL();
  for (int pair = TID; pair < pairs; pair += THREADS) {
    left[pair] = ids[pair] >= 0 && !table[3 * (first + ids[pair])] ? ids[pair] : -1;
  }
}

// Reads the ordered records over the bus, with enough loads in flight to fill it.
KERNEL(pull, THREADS, GLOBAL const Order* orders, GLOBAL const int* order_count, int quads,
       int blocks) {
  for (int i = 0; i < *order_count; i++) {
    GLOBAL const Words* source = (GLOBAL const Words*)orders[i].record;
    GLOBAL Words* target = (GLOBAL Words*)orders[i].slot_address;
    for (int at = BID_X * THREADS + TID; at < quads; at += blocks * THREADS) {
      target[at] = read_words(source + at);
    }
  }
}

// A block per pair of row and choice. Only those that went to the CPU wait.
KERNEL(receive, THREADS, GLOBAL const int* left, GLOBAL const Words* results, GLOBAL Words* out,
       int quads, GLOBAL volatile int* signals, GLOBAL volatile int* control, int layer, int rounds,
       int renewable) {
  if (left[BID_X] < 0) return;
  const Patience patience = {control, layer, rounds, renewable};
  if (TID == 0) await_signal(signals + COMPUTED, patience);
  SYNC_GLOBAL();
  copy_mail(out + BID_X * quads, results + BID_X * quads, quads);
}

// Rings, and reports whether the host's answer arrived while it ran.
KERNEL(probe, THREADS, GLOBAL volatile int* signals, GLOBAL volatile int* control, int rounds) {
  const Patience patience = {control, 0, rounds, 0};
  if (TID == 0) {
    signals[RUNG] = 1;
    SYSTEM_FENCE();
    signals[COMPUTED] = await_signal(signals + ORDERED, patience);
  }
  SYNC_GLOBAL();
}
