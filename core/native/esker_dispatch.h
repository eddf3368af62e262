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
} esker_expert_job;

/* Returns when `out` is written. Not called while another call on `context` runs. */
typedef void (*esker_expert_fn)(void* context, const esker_expert_job* job);

#ifdef __cplusplus
}
#endif
#endif
