/* The CPU backend's interface. Each record is an op of esker.tensor.ops, with addresses bound.
 *
 * Python reads these declarations through cffi, so they stay plain C, with no macro but ESKER_API.
 */
#ifndef ESKER_CPU_H
#define ESKER_CPU_H
#include <stdint.h>
#define ESKER_API __attribute__((visibility("default")))
#ifdef __cplusplus
extern "C" {
#endif

enum {
  ESKER_MATMUL_WEIGHTS = 4,
  ESKER_MAX_HEAD_SIZE = 256,
  ESKER_MAX_QUERY_GROUP = 64,
  ESKER_MAX_TAPS = 16
};

typedef struct {
  const uint8_t* data;
  int32_t type; /* GGUF's id */
  int32_t rows, columns;
  int32_t wide; /* if it is quantised, each input has two int8 terms */
} esker_matrix;

typedef struct {
  const uint64_t* table;
  const int32_t *positions, *sequences;
  int64_t offset;
} esker_pages;

typedef struct {
  esker_pages pages;
  int32_t heads, head_size;
  int32_t bits[2]; /* of a key and of a value */
} esker_kv;

typedef struct {
  const int32_t* tokens;
  esker_matrix weight;
  float scale;
  float* out;
} esker_embed;

typedef struct {
  const uint8_t* blocks;
  int32_t type, row_bytes, width;
  float* out;
} esker_decode_rows;

typedef struct {
  const float *x, *weight;
  int32_t width, length, gains;
  float epsilon;
  float* out;
} esker_rms_norm;

typedef struct {
  const float *x, *weight, *bias;
  int32_t width;
  float epsilon;
  float* out;
} esker_layer_norm;

typedef struct {
  const float *x, *bias;
  int32_t width, gelu;
  float* out;
} esker_bias;

typedef struct {
  const float* x;
  int32_t count;
  esker_matrix weights[ESKER_MATMUL_WEIGHTS];
  float scale;
  float* outs[ESKER_MATMUL_WEIGHTS];
} esker_matmul;

typedef struct {
  const float *x, *branch;
  int32_t width;
  float scale;
  float* out;
} esker_add;

typedef struct {
  const float *x, *gate;
  int32_t width, silu;
  float* out;
} esker_gate;

typedef struct {
  const float* x;
  int32_t x_width, start, length, stride, width;
  float* out;
} esker_take_runs;

/* In these four, there are `count` streams of `width`. */
typedef struct {
  const float *x, *rows;
  const int32_t* chosen;
  int32_t count, width;
  float* out;
} esker_splice;

typedef struct {
  const float *streams, *gates;
  int32_t count, width;
  float* out;
} esker_mix_streams;

typedef struct {
  const float *streams, *branch, *strengths;
  int32_t count, width;
  float scale;
  float* out;
} esker_inject;

typedef struct {
  const float *keys, *queries, *value;
  int32_t count, width;
  float* out;
} esker_match_streams;

typedef struct {
  const float *x, *turns;
  const float* axes; /* null if every pair takes the first position */
  const int32_t* positions;
  int32_t positions_width, width, head_size, pairs, adjacent, shift;
  float gain;
  float* out;
} esker_rope;

typedef struct {
  const float *keys, *values;
  esker_kv kv;
} esker_store_kv;

typedef struct {
  const float* keys;
  esker_pages pages;
  int32_t head_size;
} esker_store_block_keys;

typedef struct {
  const float* queries;
  esker_pages pages;
  int32_t heads, head_size, context, width, is_prompt;
  int32_t* out;
} esker_select_blocks;

typedef struct {
  const float* queries;
  esker_kv kv;
  const int32_t* blocks;
  int32_t blocks_width; /* 0 if attention is dense */
  int32_t heads, is_prompt;
  float scale;
  float* out;
} esker_attention;

typedef struct {
  const float *queries, *keys, *values;
  int32_t width, head_size;
  float scale;
  float* out;
} esker_full_attention;

/* One of the op's results: `width` columns from `first` on. */
typedef struct {
  const float *x, *taps;
  const int32_t *positions, *sequences, *settled;
  const uint64_t* states;
  int64_t offset;
  int32_t x_width, first, width, count, dilation, silu;
  float* out;
} esker_convolution;

typedef struct {
  const float *queries, *keys, *values, *alpha, *beta, *decay_rate, *decay_bias;
  const int32_t *positions, *sequences, *settled;
  const uint64_t* states;
  int64_t offset;
  int32_t key_heads, value_heads, head_size;
  float* out;
} esker_delta_rule;

typedef struct {
  const float* logits;
  const int32_t* positions;
  int32_t experts, top_k;
  int32_t* ids;
  float* weights;

  /* The rest is null unless residents are preferred. */
  const uint64_t* table;
  int32_t first_rank, end_rank;
  float margin;
  const int32_t* swaps_before;
  int32_t* swaps;
} esker_route;

typedef struct {
  const float* x;
  const int32_t* ids;
  const uint64_t* table;
  int32_t types[3];
  int32_t hidden, width, experts, top_k, wide;
  float* out;
} esker_expert_rows;

typedef struct {
  const float *rows, *weights;
  int32_t width, top_k;
  float* out;
} esker_combine;

typedef struct {
  const float* x;
  const int32_t* index;
  int32_t width;
  float* out;
} esker_select_rows;

typedef struct {
  const float* logits;
  const int32_t *settings, *adjustments, *masks;
  int32_t tokens, settings_width, adjustments_width;
  int32_t* out;
} esker_sample;

typedef enum {
  ESKER_EMBED,
  ESKER_DECODE_ROWS,
  ESKER_RMS_NORM,
  ESKER_LAYER_NORM,
  ESKER_BIAS,
  ESKER_MATMUL,
  ESKER_ADD,
  ESKER_GATE,
  ESKER_TAKE_RUNS,
  ESKER_SPLICE,
  ESKER_MIX_STREAMS,
  ESKER_INJECT,
  ESKER_MATCH_STREAMS,
  ESKER_ROPE,
  ESKER_STORE_KV,
  ESKER_STORE_BLOCK_KEYS,
  ESKER_SELECT_BLOCKS,
  ESKER_ATTENTION,
  ESKER_FULL_ATTENTION,
  ESKER_CONVOLUTION,
  ESKER_DELTA_RULE,
  ESKER_ROUTE,
  ESKER_EXPERT_ROWS,
  ESKER_COMBINE,
  ESKER_SELECT_ROWS,
  ESKER_SAMPLE
} esker_op_kind;

typedef struct {
  esker_op_kind kind;
  int32_t on_outputs; /* it runs over a launch's outputs, not over its rows */
  union {
    esker_embed embed;
    esker_decode_rows decode_rows;
    esker_rms_norm rms_norm;
    esker_layer_norm layer_norm;
    esker_bias bias;
    esker_matmul matmul;
    esker_add add;
    esker_gate gate;
    esker_take_runs take_runs;
    esker_splice splice;
    esker_mix_streams mix_streams;
    esker_inject inject;
    esker_match_streams match_streams;
    esker_rope rope;
    esker_store_kv store_kv;
    esker_store_block_keys store_block_keys;
    esker_select_blocks select_blocks;
    esker_attention attention;
    esker_full_attention full_attention;
    esker_convolution convolution;
    esker_delta_rule delta_rule;
    esker_route route;
    esker_expert_rows expert_rows;
    esker_combine combine;
    esker_select_rows select_rows;
    esker_sample sample;
  };
} esker_op;

typedef struct esker_cpu esker_cpu;

/* NULL if the system refuses that many threads. The calling thread counts as one, and stays where
 * it is. Thread i starts on cpus[i], and keeps to the `count` CPUs while it is not crowded there.
 */
ESKER_API esker_cpu* esker_cpu_open(int32_t threads, const int32_t* cpus, int32_t count);
ESKER_API void esker_cpu_close(esker_cpu* cpu);

/* What the length of a row of this type must be a multiple of, or 0 if the type is unknown. */
ESKER_API int32_t esker_cpu_row_multiple(int32_t type);

/* Gives a type its codebook of [entries, width], once, before any op reads that type. Returns 0 if
 * the type has no codebook of that shape. */
ESKER_API int32_t esker_cpu_set_codebook(int32_t type, const int8_t* values, int32_t entries,
                                         int32_t width);

/* The scratch that an op needs for up to `rows` rows. Reads none of its addresses. */
ESKER_API int64_t esker_cpu_workspace(const esker_op* op, int32_t rows);

ESKER_API void esker_cpu_run(esker_cpu* cpu, const esker_op* ops, int32_t count, void* workspace,
                             int32_t rows, int32_t outputs);

/* The address of an esker_expert_fn whose context is an esker_cpu. */
ESKER_API uintptr_t esker_cpu_expert_fn(void);

/* The only function of the probe library: whether this machine can run the library so named. */
ESKER_API int32_t esker_cpu_can_run(const char* instruction_set);

#ifdef __cplusplus
}
#endif
#endif
