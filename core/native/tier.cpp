// Which experts have a slot in RAM, and which give theirs up.
#include <algorithm>
#include <cstring>
#include <limits>
#include <tuple>
#include <vector>

#include "esker_tier.h"
#include "readers.h"

struct esker_tier {
 public:
  explicit esker_tier(const esker_tier_setup& setup)
      : setup_(setup),
        wanted_at_(setup.expert_count, kNever),
        used_at_(setup.expert_count, kNever),
        filled_at_(setup.slot_count) {}

  void fetch(const int32_t* experts, int count, int spared, bool sweeping) {
    ++now_;
    std::vector<int> absent;
    for (const int32_t* expert = experts; expert != experts + count; ++expert) {
      wanted_at_[*expert] = now_;
      if (spared) used_at_[*expert] = now_;
      if (setup_.slot_of[*expert] < 0) absent.push_back(*expert);
    }
    const int last =
        sweeping && count ? *std::max_element(experts, experts + count) : setup_.expert_count;
    while (!absent.empty()) {
      const int pool = bank_of(absent.back()).pool;
      auto alike = std::stable_partition(absent.begin(), absent.end(),
                                         [&](int expert) { return bank_of(expert).pool != pool; });
      const std::vector<int> slots = victims(pool, absent.end() - alike, now_ - spared, last);
      for (size_t at = 0; at < slots.size(); ++at) move_in(alike[at], slots[at]);
      absent.erase(alike, absent.end());
    }
  }

  esker::Readers readers;

 private:
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::min();

  const esker_tier_bank& bank_of(int expert) const { return setup_.banks[setup_.bank_of[expert]]; }

  // Among equals the last filled goes, so that a pass over all experts leaves most slots alone.
  std::vector<int> victims(int pool, size_t count, int64_t spared_since, int swept) const {
    std::vector<std::tuple<bool, float, int64_t, int>> ranked;
    for (int slot = 0; slot < setup_.slot_count; ++slot) {
      if (setup_.pools[slot] != pool || !setup_.addresses[slot]) continue;
      const int owner = setup_.owners[slot];
      if (owner < 0) {
        ranked.emplace_back(false, std::numeric_limits<float>::lowest(), 0, slot);
      } else if (wanted_at_[owner] != now_ && !setup_.holds[owner]) {
        const float worth = setup_.worth[owner];
        const bool is_spared = used_at_[owner] > spared_since || (owner > swept && worth >= 0);
        ranked.emplace_back(is_spared, worth, -filled_at_[slot], slot);
      }
    }
    std::vector<int> slots(std::min(count, ranked.size()));
    std::partial_sort(ranked.begin(), ranked.begin() + slots.size(), ranked.end());
    for (size_t at = 0; at < slots.size(); ++at) slots[at] = std::get<3>(ranked[at]);
    return slots;
  }

  void move_out(int expert) {
    const esker_tier_bank& bank = bank_of(expert);
    for (int index = 0; index < 3; ++index) {
      const esker_tier_part& part = bank.parts[index];
      setup_.table[3 * expert + index] = part.mapped + (expert - bank.first) * part.stride;
    }
    setup_.records[expert] = 0;
    setup_.slot_of[expert] = -1;
  }

  void move_in(int expert, int slot) {
    if (setup_.owners[slot] >= 0) move_out(setup_.owners[slot]);
    const esker_tier_bank& bank = bank_of(expert);
    for (int index = 0; index < 3; ++index) {
      const esker_tier_part& part = bank.parts[index];
      const uint64_t skipped = (expert - bank.first) * part.stride;
      setup_.table[3 * expert + index] = setup_.addresses[slot] + part.offset;
      char* const target = reinterpret_cast<char*>(setup_.table[3 * expert + index]);
      if (part.file < 0) {
        std::memcpy(target, reinterpret_cast<const char*>(part.mapped + skipped), part.bytes);
      } else {
        readers.add(part.file, part.start + skipped, part.bytes, target);
      }
    }
    setup_.records[expert] = setup_.pinned[slot] ? setup_.addresses[slot] : 0;
    setup_.slot_of[expert] = slot;
    setup_.owners[slot] = expert;
    filled_at_[slot] = now_;
  }

  const esker_tier_setup setup_;

  // Time counts the calls of `fetch`.
  std::vector<int64_t> wanted_at_, used_at_, filled_at_;
  int64_t now_ = 0;
};

esker_tier* esker_tier_open(const esker_tier_setup* setup) {
  try {
    return new esker_tier(*setup);
  } catch (const std::exception&) {
    return nullptr;
  }
}

void esker_tier_fetch(esker_tier* self, const int32_t* experts, int32_t count, int32_t spared,
                      int32_t sweeping) {
  self->fetch(experts, count, spared, sweeping);
}

int32_t esker_tier_wait(esker_tier* self, double seconds) { return self->readers.wait(seconds); }

int32_t esker_tier_error(esker_tier* self) { return self->readers.error(); }

int32_t esker_tier_close(esker_tier* self, double seconds) {
  self->readers.cancel();
  if (self->readers.wait(seconds)) return 0;
  delete self;
  return 1;
}
