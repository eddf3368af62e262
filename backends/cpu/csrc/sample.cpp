// Sample. Each truncation only finds a floor for the logits, by selection: nothing is sorted.
#include <cmath>
#include <functional>

#include "kernels.h"
#include "vector_math.h"

namespace esker {
namespace {

// SAMPLER and ADJUSTMENT of esker.tensor.ops.
struct Settings {
  float temperature;
  int32_t top_k;
  float top_p, min_p;
  uint32_t key[2];
  int32_t adjustments, masked;
};

struct Adjustment {
  int32_t token;
  float divisor, shift;
};

constexpr int kRowsAtOnce = 8;  // each needs two copies of the logits as scratch

Words mix(Words h) {
  h = (h ^ h >> 16) * 0x85EBCA6B;
  h = (h ^ h >> 13) * 0xC2B2AE35;
  return h ^ h >> 16;
}

class Sampler {
 public:
  Sampler(const float* logits, int tokens, const Settings& settings, float* candidates)
      : logits_(logits), tokens_(tokens), settings_(settings), candidates_(candidates) {}

  int pick() {
    if (!find_peak()) return -1;
    if (settings_.temperature == 0) return best_;
    floor_ = std::numeric_limits<float>::lowest();
    if (settings_.top_k > 0 && settings_.top_k < tokens_) keep_top_k();
    if (settings_.top_p < 1) keep_top_p();
    return draw();
  }

 private:
  // Calls visit(first token, logits) for each vector. Minus infinity fills the last.
  template <class Visit>
  ESKER_INLINE void for_vectors(Visit visit) const {
    int first = 0;
    for (; first + kLanes <= tokens_; first += kLanes) visit(first, load(logits_ + first));
    Floats rest = splat(-kInfinity);
    for (int i = 0; first + i < tokens_; ++i) rest[i] = logits_[first + i];
    visit(first, rest);
  }

  template <class Visit>
  static ESKER_INLINE void for_lanes(Ints mask, Visit visit) {
    if (!any(mask)) return;
    for (int lane = 0; lane < kLanes; ++lane)
      if (mask[lane]) visit(lane);
  }

  double score(float logit) const { return (double(logit) - peak_) / settings_.temperature; }
  Floats scores(Floats logits) const { return (logits - peak_) / settings_.temperature; }

  bool find_peak() {
    bool has_nan = false;
    for_vectors([&](int first, Floats logits) {
      for_lanes(~(logits <= peak_), [&](int lane) {
        has_nan |= std::isnan(logits[lane]);
        if (logits[lane] > peak_) peak_ = logits[lane], best_ = first + lane;
      });
    });
    return !has_nan && std::isfinite(peak_);
  }

  // The floor rises whenever enough candidates have gathered, so few logits ever pass it.
  void keep_top_k() {
    int k = settings_.top_k, count = 0;
    auto raise_floor = [&] {
      std::nth_element(candidates_, candidates_ + k - 1, candidates_ + count, std::greater());
      floor_ = candidates_[k - 1];
      count = k;
    };
    for_vectors([&](int, Floats logits) {
      for_lanes(logits > floor_, [&](int lane) {
        candidates_[count++] = logits[lane];
        if (count - k > k + 64) raise_floor();
      });
    });
    if (count >= k) raise_floor();
  }

  void keep_top_p() {
    double mass = 0;
    for_vectors([&](int, Floats logits) {
      if (any(logits >= floor_))
        mass += lane_sum(logits >= floor_ ? exp(scores(logits)) : Floats{});
    });

    // Tokens this unlikely cannot together hold the mass that is cut, so they are all in it.
    float hopeless = std::log((1 - double(settings_.top_p)) * mass / tokens_) - 1;
    float *begin = candidates_, *end = candidates_;
    for_vectors([&](int, Floats logits) {
      for_lanes((logits >= floor_) & (scores(logits) >= hopeless),
                [&](int lane) { *end++ = logits[lane]; });
    });

    // Halves the candidates until one is left: the one at which the mass reaches top_p.
    for (double wanted = settings_.top_p * mass; end - begin > 1;) {
      float* middle = begin + (end - begin) / 2;
      std::nth_element(begin, middle, end, std::greater());
      double upper = 0;
      for (float* logit = begin; logit < middle; ++logit) upper += std::exp(score(*logit));
      if (upper >= wanted) {
        end = middle;
      } else {
        wanted -= upper;
        begin = middle;
      }
    }
    floor_ = begin < end ? *begin : peak_;
  }

  // The largest score plus Gumbel noise, -log(-log(u)). As the noise is below -log(1 - u), a cheap
  // test rules out nearly every token before its logarithms are taken.
  int draw() const {
    double least_score = std::log(double(settings_.min_p)), record = -kInfinity;
    int winner = best_;
    for_vectors([&](int first, Floats logits) {
      if (!any(logits >= floor_)) return;
      Words bits = mix(mix(Words(lane_numbers() + first) ^ settings_.key[0]) + settings_.key[1]);
      Floats uniform = (to_floats(Ints(bits >> 9)) + 0.5f) * 0x1p-23f;
      Ints hopeful = exp(scores(logits) - float(record)) >= 0.99f * (1 - uniform);
      for_lanes(hopeful & (logits >= floor_), [&](int lane) {
        double own = score(logits[lane]), noisy = own - std::log(-std::log(double(uniform[lane])));
        if (own >= least_score && noisy > record) record = noisy, winner = first + lane;
      });
    });
    return winner;
  }

  const float* logits_;
  int tokens_;
  Settings settings_;
  float* candidates_;
  float peak_ = -kInfinity, floor_ = 0;
  int best_ = -1;
};

int sample_row(const esker_sample& op, int64_t row, float* scratch) {
  auto settings = load<Settings>(op.settings + row * op.settings_width);
  const float* logits = op.logits + row * op.tokens;
  int adjustments = std::min(settings.adjustments, op.adjustments_width / 3);
  if (adjustments > 0 || settings.masked) {
    float* adjusted = scratch + op.tokens;
    std::copy_n(logits, op.tokens, adjusted);
    for (int i = 0; i < adjustments; ++i) {
      auto [token, divisor, shift] =
          load<Adjustment>(op.adjustments + row * op.adjustments_width + 3 * i);
      if (token < 0 || token >= op.tokens) return -1;
      double logit = logits[token];
      adjusted[token] = (logit > 0 ? logit / divisor : logit * divisor) + shift;
    }
    const int32_t* mask = op.masks + row * ((op.tokens + 31) / 32);
    for (int token = 0; settings.masked && token < op.tokens; ++token)
      adjusted[token] -= mask[token / 32] >> token % 32 & 1 ? 0 : kInfinity;
    logits = adjusted;
  }
  return Sampler(logits, op.tokens, settings, scratch).pick();
}

}  // namespace

int64_t workspace(const esker_sample& op, int rows) {
  return int64_t{std::min(rows, kRowsAtOnce)} * 2 * op.tokens * sizeof(float);
}

void run(const esker_sample& op, const Launch& launch) {
  launch.pool.for_each(std::min(launch.rows, kRowsAtOnce), [&](int64_t first) {
    float* scratch = static_cast<float*>(launch.workspace) + first * 2 * op.tokens;
    for (int row = first; row < launch.rows; row += kRowsAtOnce)
      op.out[row] = sample_row(op, row, scratch);
  });
}

}  // namespace esker
