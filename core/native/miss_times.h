// What a step's misses cost it, from the dispatcher's marks.
#pragma once
#include <algorithm>

#include "esker_dispatch.h"

namespace esker {

// Both roads run at once, so a layer's time goes to the one that ends later.
inline void sum_miss_times(const esker_setup& setup) {
  double waiting = 0, cpu = 0, copies = 0;
  for (int layer = 0; layer < setup.layer_count; ++layer) {
    esker_marks& marks = setup.marks[layer];
    marks.pulled = marks.ordered;
    if (!marks.pulls && !marks.cpu_rows) continue;  // the card went straight on
    if (marks.pulls) marks.pulled += marks.pulls * setup.layers[layer].pull_seconds;
    if (layer + 1 < setup.layer_count) {
      marks.pulled = std::min(marks.pulled, setup.marks[layer + 1].rung);
    }
    waiting += marks.ordered - marks.rung;
    const double end = std::max(marks.pulled, marks.computed);
    (marks.pulled > marks.computed ? copies : cpu) += end - marks.ordered;
  }
  setup.miss_seconds[0] = waiting;
  setup.miss_seconds[1] = cpu;
  setup.miss_seconds[2] = copies;
}

}  // namespace esker
