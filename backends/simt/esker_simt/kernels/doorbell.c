// The card's side of the mailbox that esker_dispatch.h describes.
#include "common.h"

enum { ABORT, PROGRESS, LATE_LAYER };
enum { RUNG, ORDERED, COMPUTED, ORDER_COUNT };

typedef struct {
  i64 record, slot_address, expert, victim;
} Order;

typedef struct {
  GLOBAL volatile int* control;
  int layer;
  int rounds;     // of polling, before giving up
  int renewable;  // whether the host's progress starts the count again
} Patience;

// One thread calls this. False means that the step is lost, and every other wait ends too.
DEV bool await_signal(GLOBAL volatile int* signal, Patience patience) {
  int progress = -1;
  for (int left = patience.rounds; left > 0; left--) {
    for (int poll = 0; poll < 64; poll++) {
      if (*signal) {
        SYSTEM_FENCE();
        return true;
      }
    }
    if (patience.control[ABORT]) return false;
    if (patience.renewable && patience.control[PROGRESS] != progress) {
      progress = patience.control[PROGRESS];
      left = patience.rounds;
    }
  }
  patience.control[LATE_LAYER] = patience.layer + 1;
  SYSTEM_FENCE();
  patience.control[ABORT] = 1;
  return false;
}

// Whether `own` holds in any thread of the block.
DEV bool in_any_thread(bool own, LOCAL float* scratch) {
  return block_max(own ? 1.0f : 0.0f, scratch) > 0.0f;
}

KERNEL(ring, THREADS, GLOBAL const float* x, GLOBAL const int* ids, GLOBAL const u64* table,
       GLOBAL int* misses, int pairs, int values, GLOBAL int* routes, GLOBAL float* inputs,
       GLOBAL volatile int* signals) {
  SHARED(float, scratch, THREADS / WARP);
  bool missed = false;
  for (int pair = TID; pair < pairs; pair += THREADS) {
    const int id = ids[pair];
    const bool absent = id >= 0 && !table[3 * id];
    routes[pair] = id;
    misses[pair] = absent ? id : -1;
    missed |= absent;
  }
  if (in_any_thread(missed, scratch)) {
    for (int i = 4 * TID; i < values; i += 4 * THREADS) store4(inputs + i, load4(x + i));
  }
  SYSTEM_FENCE();
  SYNC();
  if (TID == 0) signals[RUNG] = 1;
}

// Copies the orders into device memory for `pull`, and makes the table say what will be true.
// `table` is that of all layers, in which this one starts at expert `first`.
KERNEL(take_orders, THREADS, GLOBAL const int* misses, GLOBAL int* pulled, int pairs,
       GLOBAL u64* table, int first, int up_offset, int down_offset,
       GLOBAL const Order* posted_orders, GLOBAL Order* orders, GLOBAL int* order_count,
       GLOBAL volatile int* signals, GLOBAL volatile int* control, int layer, int rounds,
       int renewable) {
  SHARED(float, scratch, THREADS / WARP);
  SHARED(int, count, 1);
  bool missed = false;
  for (int pair = TID; pair < pairs; pair += THREADS) missed |= misses[pair] >= 0;
  missed = in_any_thread(missed, scratch);
  if (TID == 0) {
    const Patience patience = {control, layer, rounds, renewable};
    count[0] = missed && await_signal(signals + ORDERED, patience) ? signals[ORDER_COUNT] : 0;
    *order_count = count[0];
  }
  SYNC();

  for (int i = TID; i < count[0]; i += THREADS) {
    GLOBAL const Words* posted = (GLOBAL const Words*)(posted_orders + i);
    const Words places = read_fresh_words(posted), experts = read_fresh_words(posted + 1);
    const Order order = {(i64)places.v[1] << 32 | places.v[0], (i64)places.v[3] << 32 | places.v[2],
                         (int)experts.v[0], (int)experts.v[2]};
    orders[i] = order;
    table[3 * order.expert] = order.slot_address;
    table[3 * order.expert + 1] = order.slot_address + up_offset;
    table[3 * order.expert + 2] = order.slot_address + down_offset;
    for (int part = 0; part < 3 && order.victim >= 0; part++) table[3 * order.victim + part] = 0;
  }
  SYNC_GLOBAL();
  for (int pair = TID; pair < pairs; pair += THREADS) {
    const int id = misses[pair];
    pulled[pair] = id >= 0 && table[3 * (first + id)] ? id : -1;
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
KERNEL(receive, THREADS, GLOBAL const int* misses, GLOBAL const int* pulled,
       GLOBAL const Words* results, GLOBAL Words* out, int quads, GLOBAL volatile int* signals,
       GLOBAL volatile int* control, int layer, int rounds, int renewable) {
  if (misses[BID_X] < 0 || pulled[BID_X] >= 0) return;
  const Patience patience = {control, layer, rounds, renewable};
  if (TID == 0) await_signal(signals + COMPUTED, patience);
  SYNC_GLOBAL();
  for (int at = TID; at < quads; at += THREADS) {
    out[BID_X * quads + at] = read_fresh_words(results + BID_X * quads + at);
  }
}

// Rings, and reports whether the host's answer arrived while it ran.
KERNEL(probe, THREADS, GLOBAL volatile int* signals, GLOBAL volatile int* control, int rounds) {
  if (TID != 0) return;
  const Patience patience = {control, 0, rounds, 0};
  signals[RUNG] = 1;
  SYSTEM_FENCE();
  signals[COMPUTED] = await_signal(signals + ORDERED, patience);
}
