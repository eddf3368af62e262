/* The RAM tier: slots in host memory for experts that are read from their file as they are needed.
 *
 * Plain C, like esker_dispatch.h. One thread at a time may call it.
 */
#ifndef ESKER_TIER_H
#define ESKER_TIER_H
#include <stdint.h>
#define ESKER_API __attribute__((visibility("default")))
#ifdef __cplusplus
extern "C" {
#endif

/* One of the three matrices of a layer's experts. */
typedef struct {
  int32_t file;           /* a descriptor, or -1 if they are only at `mapped` */
  uint64_t start, mapped; /* of the first expert's: in the file, and in its mapping */
  uint64_t stride, bytes;
  uint64_t offset; /* within a slot */
} esker_tier_part;

typedef struct {
  int32_t first, pool;
  esker_tier_part parts[3];
} esker_tier_bank;

/* All that it points to must outlive the tier. */
typedef struct {
  const esker_tier_bank* banks;
  int32_t expert_count, slot_count;

  const int32_t* bank_of; /* [expert] */
  const float* worth;     /* [expert]: the least give way first */
  const int32_t* holds;   /* [expert]: it keeps its slot while this is not 0 */
  int32_t* slot_of;       /* [expert], or -1 */
  uint64_t* table;        /* [expert, 3]: in its slot, or else in the mapping */
  uint64_t* records;      /* [expert]: its slot if that is pinned, or 0 */

  const int32_t* pools;      /* [slot] */
  const uint64_t* addresses; /* [slot], or 0 while it has no memory */
  const uint8_t* pinned;     /* [slot] */
  int32_t* owners;           /* [slot]: its expert, or -1 */
} esker_tier_setup;

typedef struct esker_tier esker_tier;

/* Starts its readers. Null if it cannot. */
ESKER_API esker_tier* esker_tier_open(const esker_tier_setup* setup);

/* Gives these distinct experts slots, as far as there are any, and starts reading those that had
 * none. Those in use by the last `spared` calls give way last. With 0, these count as unused.
 * A caller that is `sweeping` goes through all experts in order, so the later ones give way last,
 * unless their worth is negative. */
ESKER_API void esker_tier_fetch(esker_tier* self, const int32_t* experts, int32_t count,
                                int32_t spared, int32_t sweeping);

/* Sleeps for at most `seconds`. Returns how many reads remain. */
ESKER_API int32_t esker_tier_wait(esker_tier* self, double seconds);

/* The errno of the first read that failed, or 0. After one, no slot is to be trusted. */
ESKER_API int32_t esker_tier_error(esker_tier* self);

/* Zero if a read has not returned in `seconds`. It is then left behind, with its memory. */
ESKER_API int32_t esker_tier_close(esker_tier* self, double seconds);

#ifdef __cplusplus
}
#endif
#endif
