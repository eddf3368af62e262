/* The dispatcher: a host thread that takes the experts which a card lacks.
 *
 * Python reads these declarations through cffi, so they stay plain C, with no macro but ESKER_API.
 */
#ifndef ESKER_DISPATCH_H
#define ESKER_DISPATCH_H
#include <stdint.h>
#define ESKER_API __attribute__((visibility("default")))
#ifdef __cplusplus
extern "C" {
#endif

/* The ExpertRows op, for a window of rows, on host memory. */
typedef struct {
  int32_t types[3]; /* GGUF's ids for gate, up and down */
  int32_t hidden, width, experts, top_k, rows;
  const float* x;             /* [rows, hidden] */
  const int32_t* ids;         /* [rows, top_k]; a negative id is skipped */
  const uint64_t* table;      /* [experts, 3]: addresses of gate, up and down */
  float* out;                 /* [rows, top_k, hidden] */
  volatile int32_t* progress; /* must keep changing while the work advances, however slowly */
  int32_t wide;               /* as ExpertBank's */
} esker_expert_job;

/* Returns when `out` is written. Each stage's dispatcher calls it, and it has them take turns. */
typedef void (*esker_expert_fn)(void* context, const esker_expert_job* job);

/* The mailbox lies in pinned memory. For each layer of a step, in order:
 *
 *   1. The card writes `routes`, and `inputs` if an expert is absent, then sets RUNG.
 *   2. The dispatcher writes `orders`, then sets ORDERED to their number plus one.
 *   3. The dispatcher has the CPU write the other misses' `results`, then sets COMPUTED to their
 *      number plus one.
 *
 * The card waits for 2 only after a miss, and for 3 only after one that was not ordered. It stops
 * waiting at ABORT. When its own patience ends it writes LATE_LAYER (from 1) and sets ABORT.
 * Each change of PROGRESS renews both sides' patience.
 */
enum { ESKER_ABORT, ESKER_PROGRESS, ESKER_LATE_LAYER };
enum { ESKER_RUNG, ESKER_ORDERED, ESKER_COMPUTED, ESKER_SIGNAL_WORDS = 16 };
enum { ESKER_WINDOW_ROWS = 32 };

/* Copy `expert` from its pinned record to a slot, where it replaces `victim` (or -1). */
typedef struct {
  int64_t record, slot_address, expert, victim;
} esker_order;

typedef struct {
  esker_expert_job job; /* only its shape is read */
  int32_t first;        /* its first expert's number among all layers' */
  int32_t pool;
  uint64_t offsets[3], bytes[3]; /* of the matrices, within a record */
  double pull_seconds, cpu_seconds, cpu_extra_row_seconds;
} esker_layer;

/* When a layer was served, in seconds from `esker_dispatcher_begin`. */
typedef struct {
  double rung, ordered, computed;
  double pulled;          /* an estimate, since no kernel tells the host that its pull has ended */
  double pulls, cpu_rows; /* counts */
} esker_marks;

/* All that it points to must outlive the dispatcher. */
typedef struct {
  const esker_layer* layers;
  int32_t layer_count, pool_count;

  const uint64_t* host_table; /* [expert, 3] */
  const uint64_t* records;    /* [expert]: its pinned record, or 0 */
  struct esker_tier* tier;    /* or null; it changes the two above */
  const int32_t* tier_slots;  /* its `slot_of` */
  int32_t pulls_pageable;     /* whether an expert without a record may be ordered */
  uint64_t* table;            /* [expert, 3]: the host's copy of the card's table */
  int32_t* owners;            /* [slot]: its expert, or -1 */
  const uint64_t* slot_addresses;
  const int32_t* victims;     /* slots, pool after pool, the least missed first */
  const int32_t* victim_ends; /* [pool] */

  int32_t* control;
  int32_t* signals;      /* [layer, ESKER_SIGNAL_WORDS] */
  const int32_t* routes; /* [layer, ESKER_WINDOW_ROWS, top_k] */
  const float* inputs;
  esker_order* orders;
  float* results;
  int32_t* host_pairs; /* the rows of `results` that the CPU writes */

  esker_expert_fn worker;
  void* worker_context;
  double cpu_patience, card_patience; /* seconds without progress */
  int32_t caller_spins;               /* in `finish`; there is a CPU to spare for it */
  int32_t follows_cpu;                /* whether its jobs' times correct the layers' costs */
  int64_t* counts;                    /* routings so far: hit, copied, cpu, disk */
  esker_marks* marks;                 /* [layer], of the last step */
  double* miss_seconds;               /* what misses cost the last step: waiting, cpu, copies */
} esker_setup;

enum { ESKER_NO_FAULT, ESKER_CARD_LATE, ESKER_CPU_LATE, ESKER_READ_FAILED };
typedef struct {
  int32_t side, layer;
} esker_fault;

typedef struct esker_dispatcher esker_dispatcher;

/* Starts the thread, which sleeps between steps. Null if it cannot. */
ESKER_API esker_dispatcher* esker_dispatcher_open(const esker_setup* setup);

/* Clears the signals and has the thread serve one step. */
ESKER_API void esker_dispatcher_begin(esker_dispatcher* self, int32_t rows);

/* For a Program cut into segments, where the host does the card's part: 1 and 2 above, then 3. */
ESKER_API esker_fault esker_dispatcher_ring(esker_dispatcher* self, int32_t layer);
ESKER_API esker_fault esker_dispatcher_await_rows(esker_dispatcher* self, int32_t layer);

/* Waits for at most `seconds`. Nonzero once the step is served or has failed. */
ESKER_API int32_t esker_dispatcher_finish(esker_dispatcher* self, double seconds);
ESKER_API esker_fault esker_dispatcher_fault(esker_dispatcher* self);

/* Zero if the worker has not returned. The thread is then left behind, with its memory. */
ESKER_API int32_t esker_dispatcher_close(esker_dispatcher* self);

#ifdef __cplusplus
}
#endif
#endif
