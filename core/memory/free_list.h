// Best-fit allocation of ranges, for the caching allocator and the static memory plan.
#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace lockstep {

template <typename Address>
class FreeList {
 public:
  // The start of the smallest free range that is long enough; the lowest of equals.
  std::optional<Address> Take(int64_t size) {
    const auto fit = by_size_.lower_bound({size, Address{}});
    if (fit == by_size_.end()) return std::nullopt;
    const auto [found, start] = *fit;
    Remove(start, found);
    if (found > size) Insert(start + size, found - size);
    return start;
  }

  // Joins the range with its free neighbours.
  void Give(Address start, int64_t size) {
    if (const auto next = by_address_.find(start + size); next != by_address_.end()) {
      size += next->second;
      Remove(next->first, next->second);
    }
    if (const auto next = by_address_.lower_bound(start); next != by_address_.begin()) {
      const auto [before, length] = *std::prev(next);
      if (before + length == start) {
        Remove(before, length);
        start = before;
        size += length;
      }
    }
    Insert(start, size);
  }

  // False unless exactly this range is free.
  bool Remove(Address start, int64_t size) {
    return by_size_.erase({size, start}) != 0 && by_address_.erase(start) != 0;
  }

 private:
  void Insert(Address start, int64_t size) {
    by_address_[start] = size;
    by_size_.emplace(size, start);
  }

  std::map<Address, int64_t> by_address_;
  std::set<std::pair<int64_t, Address>> by_size_;
};

}  // namespace lockstep
