// Decides which of a layer's misses cross the bus, and which slots they take.
#pragma once
#include <cstdint>
#include <vector>

#include "cpu_pace.h"
#include "esker_dispatch.h"

namespace esker {

class Splitter {
 public:
  explicit Splitter(const esker_setup& setup);

  void begin_step();

  // Writes the orders and returns their number. `host_ids` gets the ids that are left to the CPU,
  // and -1 elsewhere.
  int split(const esker_layer& layer, const int32_t* ids, int pairs, int32_t* host_ids);

  // How long the CPU took over what the last split left to it.
  void note_cpu_seconds(const esker_layer& layer, double seconds);

 private:
  struct Miss {
    int expert, rows;
    bool was_in_ram = false;
  };

  void collect_misses(const esker_layer& layer, const int32_t* ids, int pairs);
  void fetch_misses(const esker_layer& layer, int orders);
  int best_pull_count(const esker_layer& layer) const;
  double cpu_road(const esker_layer& layer, double work) const;
  bool pullable(int expert) const;
  int take_victim(int pool);
  esker_order move_in(const esker_layer& layer, int expert, int slot);

  const esker_setup& setup_;
  std::vector<Miss> misses_;

  std::vector<CpuPace> paces_;  // for each pool
  double left_to_cpu_ = 0;      // in measured seconds

  // How far the victims have been searched: each pool's in this step, and again in this layer.
  std::vector<int> step_cursors_;
  int layer_cursor_ = 0;

  // Time counts the layers served.
  std::vector<int64_t> last_used_;
  int64_t now_ = 0;
};

}  // namespace esker
