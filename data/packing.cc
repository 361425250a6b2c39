#include "data/packing.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/math/random.h"

namespace lockstep {
namespace {

using RowLists = std::vector<std::vector<int64_t>>;

RowLists BestFit(std::vector<int64_t> rows, std::span<const int64_t> lengths, int64_t capacity) {
  std::ranges::stable_sort(rows, std::greater(), [&](int64_t row) { return lengths[row]; });
  RowLists packs;
  std::multimap<int64_t, size_t> by_room;
  for (const int64_t row : rows) {
    auto best = by_room.lower_bound(lengths[row]);
    if (best == by_room.end()) {
      best = by_room.emplace(capacity, packs.size());
      packs.emplace_back();
    }
    const auto [room, pack] = *best;
    by_room.erase(best);
    by_room.emplace(room - lengths[row], pack);
    packs[pack].push_back(row);
  }
  return packs;
}

}  // namespace

Packs::Packs(std::span<const int64_t> lengths, int64_t capacity, std::optional<uint64_t> seed) {
  constexpr size_t kAtOnce = 1000;
  const int64_t count = std::ssize(lengths);
  std::vector<int64_t> rows;
  if (seed) {
    for (int64_t i = 0; i < count; ++i) {
      rows.push_back(PermuteIndex(FoldKey(*seed, "packing"), i, count));
      if (rows.size() < kAtOnce && i + 1 < count) continue;
      for (const auto& pack : BestFit(std::exchange(rows, {}), lengths, capacity)) Add(pack);
    }
    return;
  }
  for (int64_t row = 0, room = capacity; row < count; ++row) {
    if (lengths[row] > room && !rows.empty()) {
      Add(std::exchange(rows, {}));
      room = capacity;
    }
    rows.push_back(row);
    room -= lengths[row];
  }
  if (!rows.empty()) Add(rows);
}

void Packs::Add(const std::vector<int64_t>& rows) {
  rows_.insert(rows_.end(), rows.begin(), rows.end());
  starts_.push_back(std::ssize(rows_));
}

}  // namespace lockstep
