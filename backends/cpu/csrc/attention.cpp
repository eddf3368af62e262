// StoreKV and Attention: which tokens make up a pass, and which thread takes which.
#include "kernels.h"
#include "page_pass.h"

namespace esker {
namespace {

// Passes are dealt to spans in turn, a few at a time. Threads share a window's row by spans, and a
// prompt merges the same spans in the same order, so a position's result is always the same.
constexpr int kMaxSpans = 16, kDealtPasses = 4;

int passes_of(int tokens) { return divide_up(tokens, kPageTokens); }
int spans_of(int tokens) { return std::min(kMaxSpans, divide_up(passes_of(tokens), kDealtPasses)); }

int next_in_span(int pass) {
  return (pass + 1) % kDealtPasses ? pass + 1 : pass + 1 + (kMaxSpans - 1) * kDealtPasses;
}

const int32_t* blocks_of(const esker_attention& op, int64_t row) {
  return op.blocks + row * op.blocks_width;
}

// How many tokens a row sees. In sparse attention they are numbered as they lie in its blocks.
int tokens_of(const esker_attention& op, int row) {
  int end = std::max(op.kv.pages.positions[row] + 1, 0), tokens = 0;
  if (!op.blocks_width) return end;
  for (int i = 0; i < op.blocks_width; ++i) {
    int64_t start = int64_t{blocks_of(op, row)[i]} * kBlockTokens;
    if (start < 0 || start >= end) break;
    tokens += std::min<int>(kBlockTokens, end - start);
  }
  return tokens;
}

// Some queries of one KV head, in order of position, going through the tokens of `row`.
class Attending {
 public:
  Attending(const esker_attention& op, int row, int head)
      : op_(op), row_(row), head_(head), size_(op.kv.head_size) {}

  void run(Query* queries, int count, int span) const {
    for (int i = 0; i < count; ++i) std::fill_n(queries[i].sum, size_, 0.0f);
    int passes = passes_of(queries[count - 1].end);
    for (int pass = span * kDealtPasses; pass < passes; pass = next_in_span(pass)) {
      int first = pass * kPageTokens;
      for (; queries->end <= first; --count) ++queries;
      NextPage next = after(pass, span, passes, count);
      if (!op_.blocks_width && op_.kv.bits[kKeys] == 16 && op_.kv.bits[kValues] == 16) {
        in_place({next, first, size_, queries, count}, first);
      } else {
        through_floats({next, first, size_, queries, count}, first);
      }
    }
  }

 private:
  Stored stored(Side side, int token, int head) const {
    if (op_.blocks_width) token = blocks_of(op_, row_)[token / kBlockTokens] * kBlockTokens;
    return {op_.kv, op_.kv.pages.sequences[row_], head, side, token};
  }

  // After a span's last page, a thread goes on with the next span, and then with the next head.
  NextPage after(int pass, int span, int passes, int queries) const {
    int next = next_in_span(pass) < passes ? next_in_span(pass) : (span + 1) * kDealtPasses;
    bool is_last = next >= passes;
    int token = is_last ? 0 : next * kPageTokens, head = (head_ + is_last) % op_.kv.heads;
    return {stored(kKeys, token, head).codes(), stored(kValues, token, head).codes(),
            op_.blocks_width ? 0 : op_.kv.bits[kKeys], queries};
  }

  void in_place(PagePass<Half>&& pass, int first) const {
    auto halves = [&](Side side) {
      return reinterpret_cast<const Half*>(stored(side, first, head_).codes());
    };
    pass.score(halves(kKeys));
    pass.finish(op_.scale, halves(kValues), size_);
  }

  // Tokens that are quantised, or lie apart, are decoded once for all the queries.
  void through_floats(PagePass<float>&& pass, int first) const {
    // Values are read by columns, which would share a few sets of the cache without this.
    constexpr int kPadding = kCacheLine / sizeof(float);
    alignas(kCacheLine) float rows[kPageTokens * (ESKER_MAX_HEAD_SIZE + kPadding)];
    auto read = [&](Side side, int stride) {
      int together = op_.blocks_width ? kBlockTokens : kPageTokens;
      for (int i = 0; i < pass.tokens(); i += together)
        stored(side, first + i, head_)
            .read(std::min(together, pass.tokens() - i), rows + i * stride, stride);
    };
    read(kKeys, size_);
    pass.score(rows);
    read(kValues, size_ + kPadding);
    pass.finish(op_.scale, rows, size_ + kPadding);
  }

  const esker_attention& op_;
  int row_, head_, size_;
};

void attend_together(const esker_attention& op, int first, int end, int head) {
  int group = op.heads / op.kv.heads, size = op.kv.head_size, count = 0, tokens = 0;
  Query queries[kPassQueries];
  for (int64_t row = first; row < end; ++row) {
    tokens = tokens_of(op, row);
    for (int member = 0; member < group; ++member) {
      int64_t at = (row * op.heads + head * group + member) * size;
      queries[count++] = {op.queries + at, op.out + at, tokens};
    }
  }
  Attending attending(op, first, head);
  attending.run(queries, count, 0);

  Query parts[kPassQueries];
  alignas(kCacheLine) float sums[kPassQueries * ESKER_MAX_HEAD_SIZE];
  for (int span = 1, from = 0; span < spans_of(tokens); ++span) {
    while (spans_of(queries[from].end) <= span) ++from;
    for (int i = from; i < count; ++i)
      parts[i] = {queries[i].query, sums + i * size, queries[i].end};
    attending.run(parts + from, count - from, span);
    for (int i = from; i < count; ++i) queries[i].merge(parts[i], size);
  }
  for (int i = 0; i < count; ++i) queries[i].write(queries[i].sum, size);
}

// Neighbouring rows share their passes over the pages, unless each has its own blocks.
void attend_prompt(const esker_attention& op, const Launch& launch) {
  int tile_rows = op.blocks_width ? 1 : kPassQueries / (op.heads / op.kv.heads);
  int tiles = divide_up(launch.rows, tile_rows);
  launch.pool.for_each(op.kv.heads * tiles, [&](int task) {
    int start = task % tiles * tile_rows;
    for_sequences(op.kv.pages, start, std::min(start + tile_rows, launch.rows),
                  [&](int first, int end) { attend_together(op, first, end, task / tiles); });
  });
}

class WindowAttention {
 public:
  WindowAttention(const esker_attention& op, int rows, Scratch& scratch)
      : op_(op),
        tokens_(scratch.take<int>(rows)),
        queries_(scratch.take<Query>(rows * kMaxSpans * op.heads)),
        sums_(scratch.take<float>(int64_t{rows} * kMaxSpans * op.heads * op.kv.head_size)) {}

  void run(const Launch& launch) const {
    int rows = launch.rows;
    for (int row = 0; row < rows; ++row) tokens_[row] = tokens_of(op_, row);
    int spans = spans_of(*std::max_element(tokens_, tokens_ + rows));
    // Rows of one sequence come together, and find its pages in the cache.
    launch.pool.for_each(op_.kv.heads * spans * rows, [&](int task) {
      attend_span(task % rows, task / rows % spans, task / rows / spans);
    });
    launch.for_rows(spans * op_.heads * op_.kv.head_size, [&](int row) {
      if (op_.kv.pages.positions[row] < 0) return;
      for (int head = 0; head < op_.heads; ++head) merge_spans(row, head);
    });
  }

 private:
  int slot(int row, int span, int head) const {
    return (row * kMaxSpans + span) * op_.heads + head;
  }

  void attend_span(int row, int span, int kv_head) const {
    int tokens = tokens_[row];
    if (span >= spans_of(tokens)) return;
    int group = op_.heads / op_.kv.heads, size = op_.kv.head_size;
    for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      int64_t at = slot(row, span, head);
      queries_[at] = {op_.queries + (row * op_.heads + head) * size, sums_ + at * size, tokens};
    }
    Attending(op_, row, kv_head).run(queries_ + slot(row, span, kv_head * group), group, span);
  }

  void merge_spans(int row, int head) const {
    int size = op_.kv.head_size;
    Query& whole = queries_[slot(row, 0, head)];
    for (int span = 1; span < spans_of(tokens_[row]); ++span)
      whole.merge(queries_[slot(row, span, head)], size);
    whole.write(op_.out + (row * op_.heads + head) * size, size);
  }

  const esker_attention& op_;
  int* tokens_;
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
    int position = op.kv.pages.positions[row], sequence = op.kv.pages.sequences[row];
    if (position < 0) return;
    for (int head = 0; head < op.kv.heads; ++head) {
      int64_t from = (row * op.kv.heads + head) * size;
      Stored(op.kv, sequence, head, kKeys, position).write(op.keys + from);
      Stored(op.kv, sequence, head, kValues, position).write(op.values + from);
    }
  });
}

}  // namespace esker
