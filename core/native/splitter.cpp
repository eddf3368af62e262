#include "splitter.h"

#include <algorithm>
#include <limits>

#include "esker_tier.h"
#include "system.h"

namespace esker {
namespace {

enum Road { kHit, kCopied, kCpu, kDisk };

// A card reads its own memory about this many times as fast as its link.
constexpr double kCardToLink = 30;

// One slot in this many is searched for a victim that was not used lately. See docs/cache.md.
constexpr int kSlotsPerSearched = 4;

double cpu_seconds(const esker_layer& layer, int rows) {
  return layer.cpu_seconds + (rows - 1) * layer.cpu_extra_row_seconds;
}

// A job's start costs about as much as one more expert.
double job_seconds(const esker_layer& layer, double work) { return work + layer.cpu_seconds; }

}  // namespace

Splitter::Splitter(const esker_setup& setup)
    : setup_(setup), paces_(setup.pool_count), step_cursors_(setup.pool_count) {
  const esker_layer& last = setup.layers[setup.layer_count - 1];
  last_used_.assign(last.first + last.job.experts, std::numeric_limits<int64_t>::min());
}

void Splitter::begin_step() { std::fill(step_cursors_.begin(), step_cursors_.end(), 0); }

int Splitter::split(const esker_layer& layer, const int32_t* ids, int pairs, int32_t* host_ids) {
  ++now_;
  layer_cursor_ = 0;
  collect_misses(layer, ids, pairs);
  // An expert with more rows costs the CPU more, and is likelier to be wanted again.
  std::stable_sort(misses_.begin(), misses_.end(), [&](Miss a, Miss b) {
    return std::pair(pullable(a.expert), a.rows) > std::pair(pullable(b.expert), b.rows);
  });

  int orders = 0;
  for (const int wanted = best_pull_count(layer); orders < wanted; ++orders) {
    const int slot = take_victim(layer.pool);
    if (slot < 0) break;
    setup_.orders[orders] = move_in(layer, misses_[orders].expert, slot);
    setup_.counts[kCopied] += misses_[orders].rows;
  }
  fetch_misses(layer, orders);
  left_to_cpu_ = 0;
  for (auto miss = misses_.begin() + orders; miss != misses_.end(); ++miss) {
    left_to_cpu_ += cpu_seconds(layer, miss->rows);
  }
  if (orders && !left_to_cpu_) paces_[layer.pool].note_unused();

  for (int pair = 0; pair < pairs; ++pair) {
    const int id = ids[pair];
    const bool valid = id >= 0 && id < layer.job.experts;
    host_ids[pair] = valid && !setup_.table[3 * (layer.first + id)] ? id : -1;
  }
  return orders;
}

void Splitter::note_cpu_seconds(const esker_layer& layer, double seconds) {
  paces_[layer.pool].note_job(job_seconds(layer, left_to_cpu_), seconds);
}

void Splitter::collect_misses(const esker_layer& layer, const int32_t* ids, int pairs) {
  misses_.clear();
  for (int pair = 0; pair < pairs; ++pair) {
    if (ids[pair] < 0 || ids[pair] >= layer.job.experts) continue;
    const int expert = layer.first + ids[pair];
    last_used_[expert] = now_;
    if (setup_.table[3 * expert]) {
      ++setup_.counts[kHit];
      continue;
    }
    const auto known = std::find_if(misses_.begin(), misses_.end(),
                                    [&](Miss miss) { return miss.expert == expert; });
    if (known == misses_.end()) {
      misses_.push_back({expert, 1});
    } else {
      ++known->rows;
    }
  }
}

// Starts reading those that are not in RAM, and counts the ones that are left to the CPU.
void Splitter::fetch_misses(const esker_layer& layer, int orders) {
  const auto has_slot = [&](int expert) {
    return setup_.tier ? setup_.tier_slots[expert] >= 0 : setup_.records[expert] != 0;
  };
  for (Miss& miss : misses_) miss.was_in_ram = has_slot(miss.expert);
  if (setup_.tier) {
    std::vector<int32_t> experts;
    for (const Miss& miss : misses_) experts.push_back(miss.expert);
    esker_tier_fetch(setup_.tier, experts.data(), experts.size(), 2 * setup_.layer_count, false);
  }
  for (auto miss = misses_.begin() + orders; miss != misses_.end(); ++miss) {
    bool on_disk = !miss->was_in_ram && has_slot(miss->expert);
    for (int part = 0; part < 3 && !has_slot(miss->expert); ++part) {
      on_disk |= read_ahead(setup_.host_table[3 * miss->expert + part], layer.bytes[part]);
    }
    setup_.counts[on_disk ? kDisk : kCpu] += miss->rows;
  }
}

// Both roads run at once, so the best split is the one whose slower road ends first.
int Splitter::best_pull_count(const esker_layer& layer) const {
  const double on_card = layer.job.top_k / kCardToLink;  // in pulls: it runs them all afterwards
  int best = 0;
  double best_seconds = std::numeric_limits<double>::infinity(), on_cpu = 0;
  for (int pulls = static_cast<int>(misses_.size()); pulls > 0; --pulls) {
    const double seconds =
        std::max((pulls + on_card) * layer.pull_seconds, cpu_road(layer, on_cpu));
    if (pullable(misses_[pulls - 1].expert) && seconds < best_seconds) {
      best = pulls;
      best_seconds = seconds;
    }
    on_cpu += cpu_seconds(layer, misses_[pulls - 1].rows);
  }
  return cpu_road(layer, on_cpu) < best_seconds ? 0 : best;
}

double Splitter::cpu_road(const esker_layer& layer, double work) const {
  return setup_.follows_cpu && work ? paces_[layer.pool].seconds(job_seconds(layer, work)) : work;
}

bool Splitter::pullable(int expert) const {
  return setup_.pulls_pageable || setup_.records[expert];
}

// The ranking has not seen this step or the last, so what they used is spared, but only the lowest
// slots are searched for others. After that, misses pass through the lowest of all again and again,
// and leave the rest alone. What this layer uses is always spared.
int Splitter::take_victim(int pool) {
  const int start = pool ? setup_.victim_ends[pool - 1] : 0;
  const int count = setup_.victim_ends[pool] - start;
  const auto next_unused = [&](int& cursor, int end, int64_t since) {
    while (cursor < end) {
      const int slot = setup_.victims[start + cursor++], owner = setup_.owners[slot];
      if (owner < 0 || last_used_[owner] < since) return slot;
    }
    return -1;
  };
  const int64_t two_steps_ago = now_ - 2 * setup_.layer_count;
  const int slot = next_unused(step_cursors_[pool], count / kSlotsPerSearched, two_steps_ago);
  return slot >= 0 ? slot : next_unused(layer_cursor_, count, now_);
}

esker_order Splitter::move_in(const esker_layer& layer, int expert, int slot) {
  const int victim = setup_.owners[slot];
  const uint64_t address = setup_.slot_addresses[slot];
  for (int part = 0; part < 3; ++part) {
    if (victim >= 0) setup_.table[3 * victim + part] = 0;
    setup_.table[3 * expert + part] = address + layer.offsets[part];
  }
  setup_.owners[slot] = expert;
  return {static_cast<int64_t>(setup_.records[expert]), static_cast<int64_t>(address), expert,
          victim};
}

}  // namespace esker
