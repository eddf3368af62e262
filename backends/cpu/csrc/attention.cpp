// StoreKV and Attention: where the pages are, and which thread takes which.
#include <cmath>

#include "kernels.h"
#include "page_pass.h"

namespace esker {
namespace {

constexpr int kMaxSequences = 64;

// A window's row is split into spans by its position alone, so threads do not change its result.
constexpr int kMaxSpans = 16, kLeastSpanPages = 4;

int pages_of(int position) { return position < 0 ? 0 : position / kPageTokens + 1; }
int spans_of(int position) {
  return std::min(kMaxSpans, divide_up(pages_of(position), kLeastSpanPages));
}

PageHead page_head(const esker_kv& kv, int sequence, int page, int head) {
  auto start = reinterpret_cast<Half*>(kv.pages[page * kMaxSequences + sequence] + kv.offset);
  int size = kPageTokens * kv.head_size;
  return {start + head * size, start + (kv.heads + head) * size};
}

// Runs queries of one KV head, in order of position, over some pages of their sequence.
void attend(const esker_attention& op, int sequence, int head, Query* queries, int count,
            int first_page, int end_page) {
  int size = op.kv.head_size;
  for (int i = 0; i < count; ++i) std::fill_n(queries[i].sum, size, 0.0f);

  for (int page = first_page; page < end_page; ++page) {
    for (; queries->end <= page * kPageTokens; --count) ++queries;
    // After a head's last page, a window's next task starts on the next head's first.
    bool is_last = page + 1 == pages_of(queries[count - 1].end - 1);
    PageHead next =
        page_head(op.kv, sequence, is_last ? 0 : page + 1, (head + is_last) % op.kv.heads);
    PagePass pass(page_head(op.kv, sequence, page, head), next, page * kPageTokens, size, queries,
                  count);
    if (op.is_prompt) {
      pass.score_as_matrix();
    } else {
      pass.score_one_row();
    }
    pass.finish(op.scale);
  }
}

// Neighbouring rows share their passes over the pages.
void attend_prompt(const esker_attention& op, const Launch& launch) {
  int group = op.heads / op.kv.heads, size = op.kv.head_size;
  int tile_rows = kPassQueries / group, tiles = divide_up(launch.rows, tile_rows);
  launch.pool.for_each(op.kv.heads * tiles, [&](int task) {
    int head = task / tiles, first = task % tiles * tile_rows;
    int end = std::min(first + tile_rows, launch.rows), count = 0;
    Query queries[kPassQueries];
    for (int64_t row = first; row < end; ++row) {
      for (int member = 0; member < group; ++member) {
        int64_t at = (row * op.heads + head * group + member) * size;
        queries[count++] = {op.queries + at, op.out + at, op.kv.positions[row] + 1};
      }
    }
    attend(op, op.kv.sequences[first], head, queries, count, 0, pages_of(op.kv.positions[end - 1]));
    for (int i = 0; i < count; ++i) {
      float share = 1 / queries[i].mass;
      for (int j = 0; j < size; ++j) queries[i].sum[j] *= share;
    }
  });
}

class WindowAttention {
 public:
  WindowAttention(const esker_attention& op, int rows, Scratch& scratch)
      : op_(op),
        queries_(scratch.take<Query>(rows * kMaxSpans * op.heads)),
        sums_(scratch.take<float>(int64_t{rows} * kMaxSpans * op.heads * op.kv.head_size)) {}

  void run(const Launch& launch) const {
    int rows = launch.rows;
    int spans = spans_of(*std::max_element(op_.kv.positions, op_.kv.positions + rows));
    // Rows of one sequence come together, and find its pages in the cache.
    launch.pool.for_each(op_.kv.heads * spans * rows, [&](int task) {
      attend_span(task % rows, task / rows % spans, task / rows / spans);
    });
    launch.for_rows(spans * op_.heads * op_.kv.head_size, [&](int row) {
      if (op_.kv.positions[row] < 0) return;
      for (int head = 0; head < op_.heads; ++head) merge_spans(row, head);
    });
  }

 private:
  int slot(int row, int span, int head) const {
    return (row * kMaxSpans + span) * op_.heads + head;
  }

  void attend_span(int row, int span, int kv_head) const {
    int position = op_.kv.positions[row], pages = pages_of(position), spans = spans_of(position);
    if (span >= spans) return;
    int group = op_.heads / op_.kv.heads, size = op_.kv.head_size;
    for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      int64_t at = slot(row, span, head);
      queries_[at] = {op_.queries + (row * op_.heads + head) * size, sums_ + at * size,
                      position + 1};
    }
    attend(op_, op_.kv.sequences[row], kv_head, queries_ + slot(row, span, kv_head * group), group,
           pages * span / spans, pages * (span + 1) / spans);
  }

  void merge_spans(int row, int head) const {
    int spans = spans_of(op_.kv.positions[row]), size = op_.kv.head_size;
    auto part = [&](int span) -> const Query& { return queries_[slot(row, span, head)]; };
    float peak = -kInfinity, mass = 0, shares[kMaxSpans];
    for (int span = 0; span < spans; ++span) peak = std::max(peak, part(span).peak);
    for (int span = 0; span < spans; ++span) {
      shares[span] = std::exp(part(span).peak - peak);
      mass += shares[span] * part(span).mass;
    }
    for (int i = 0; i < size; i += kLanes) {
      Floats sum = {};
      for (int span = 0; span < spans; ++span) sum += shares[span] * load(part(span).sum + i);
      store(op_.out + (row * op_.heads + head) * size + i, sum / mass);
    }
  }

  const esker_attention& op_;
  Query* queries_;
  float* sums_;
};

}  // namespace

int64_t workspace(const esker_attention& op, int rows) {
  Scratch scratch;
  if (!op.is_prompt) WindowAttention(op, rows, scratch);
  return scratch.size();
}

void run(const esker_attention& op, const Launch& launch) {
  if (op.is_prompt) return attend_prompt(op, launch);
  Scratch scratch(launch.workspace);
  WindowAttention(op, launch.rows, scratch).run(launch);
}

void run(const esker_store_kv& op, const Launch& launch) {
  int size = op.kv.head_size;
  launch.for_rows(2 * op.kv.heads * size, [&](int64_t row) {
    int position = op.kv.positions[row];
    if (position < 0) return;
    for (int head = 0; head < op.kv.heads; ++head) {
      auto [keys, values] = page_head(op.kv, op.kv.sequences[row], position / kPageTokens, head);
      int64_t from = (row * op.kv.heads + head) * size, to = position % kPageTokens * size;
      for (int i = 0; i < size; i += kLanes) {
        store_halves(keys + to + i, load(op.keys + from + i));
        store_halves(values + to + i, load(op.values + from + i));
      }
    }
  });
}

}  // namespace esker
