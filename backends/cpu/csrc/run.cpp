// The library's entry points.
#include <exception>
#include <vector>

#include "esker_dispatch.h"
#include "kernels.h"
#include "weight_types.h"

struct esker_cpu {
  struct alignas(64) CacheLine {
    char bytes[64];
  };

  esker_cpu(int threads, const std::vector<int32_t>& cpus) : pool(threads, cpus) {}

  esker::Pool pool;
  std::vector<CacheLine> expert_workspace;  // the dispatcher's jobs come with no Program
};

namespace {

template <class Visit>
void with_record(const esker_op& op, Visit visit) {
  // clang-format off
  switch (op.kind) {
    case ESKER_EMBED:            return visit(op.embed);
    case ESKER_DECODE_ROWS:      return visit(op.decode_rows);
    case ESKER_RMS_NORM:         return visit(op.rms_norm);
    case ESKER_LAYER_NORM:       return visit(op.layer_norm);
    case ESKER_BIAS:             return visit(op.bias);
    case ESKER_MATMUL:           return visit(op.matmul);
    case ESKER_ADD:              return visit(op.add);
    case ESKER_GATE:             return visit(op.gate);
    case ESKER_TAKE_RUNS:        return visit(op.take_runs);
    case ESKER_SPLICE:           return visit(op.splice);
    case ESKER_MIX_STREAMS:      return visit(op.mix_streams);
    case ESKER_INJECT:           return visit(op.inject);
    case ESKER_MATCH_STREAMS:    return visit(op.match_streams);
    case ESKER_ROPE:             return visit(op.rope);
    case ESKER_STORE_KV:         return visit(op.store_kv);
    case ESKER_STORE_BLOCK_KEYS: return visit(op.store_block_keys);
    case ESKER_SELECT_BLOCKS:    return visit(op.select_blocks);
    case ESKER_ATTENTION:        return visit(op.attention);
    case ESKER_FULL_ATTENTION:   return visit(op.full_attention);
    case ESKER_CONVOLUTION:      return visit(op.convolution);
    case ESKER_DELTA_RULE:       return visit(op.delta_rule);
    case ESKER_ROUTE:            return visit(op.route);
    case ESKER_EXPERT_ROWS:      return visit(op.expert_rows);
    case ESKER_COMBINE:          return visit(op.combine);
    case ESKER_SELECT_ROWS:      return visit(op.select_rows);
    case ESKER_SAMPLE:           return visit(op.sample);
  }
  // clang-format on
}

void run_expert_job(void* context, const esker_expert_job* job) {
  auto& cpu = *static_cast<esker_cpu*>(context);
  esker_expert_rows op = {
      job->x,      job->ids,   job->table,   {job->types[0], job->types[1], job->types[2]},
      job->hidden, job->width, job->experts, job->top_k,
      job->wide,   job->out};
  esker::Pool::Turn turn(cpu.pool);
  size_t lines = esker::workspace(op, job->rows) / sizeof(esker_cpu::CacheLine);
  if (lines > cpu.expert_workspace.size()) cpu.expert_workspace.resize(lines);
  esker::run(op, {cpu.pool, cpu.expert_workspace.data(), job->rows, job->progress});
}

}  // namespace

esker_cpu* esker_cpu_open(int32_t threads, const int32_t* cpus, int32_t count) {
  try {
    return new esker_cpu(threads, {cpus, cpus + count});
  } catch (const std::exception&) {
    return nullptr;
  }
}

void esker_cpu_close(esker_cpu* cpu) {
  // A dispatcher that stalled on a page fault may still be inside. Its pool is left to it.
  if (!cpu->pool.has_caller()) delete cpu;
}

int32_t esker_cpu_row_multiple(int32_t id) {
  int32_t multiple = 0;
  esker::with_type(id, [&](auto type) { multiple = type.kWeights; });
  return multiple;
}

int32_t esker_cpu_set_codebook(int32_t id, const int8_t* values, int32_t entries, int32_t width) {
  bool taken = false;
  esker::with_type(id, [&](auto type) { taken = type.set_codebook(values, entries, width); });
  return taken;
}

int64_t esker_cpu_workspace(const esker_op* op, int32_t rows) {
  int64_t bytes = 0;
  with_record(*op, [&](const auto& record) { bytes = esker::workspace(record, rows); });
  return bytes;
}

void esker_cpu_run(esker_cpu* cpu, const esker_op* ops, int32_t count, void* workspace,
                   int32_t rows, int32_t outputs) {
  esker::Pool::Turn turn(cpu->pool);
  for (const esker_op* op = ops; op < ops + count; ++op) {
    esker::Launch launch = {cpu->pool, workspace, op->on_outputs ? outputs : rows};
    if (launch.rows > 0) with_record(*op, [&](const auto& record) { esker::run(record, launch); });
  }
}

uintptr_t esker_cpu_expert_fn() { return uintptr_t(esker_expert_fn{run_expert_job}); }
