// Packing: fills sequences of one length with whole rows.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace lockstep {

class Packs {
 public:
  // No pack has more than `capacity` tokens, unless it is one row. With a seed, rows are drawn at
  // random, a thousand at a time, and each goes to the pack that it fits best, the longest first.
  // Without one, they stay in order, and a pack ends where the next row does not fit.
  Packs(std::span<const int64_t> lengths, int64_t capacity, std::optional<uint64_t> seed);

  int64_t size() const { return std::ssize(starts_) - 1; }

  // The indices of a pack's rows.
  std::span<const int64_t> operator[](int64_t pack) const {
    return {rows_.begin() + starts_[pack], rows_.begin() + starts_[pack + 1]};
  }

 private:
  void Add(const std::vector<int64_t>& rows);

  std::vector<int64_t> rows_;
  std::vector<int64_t> starts_ = {0};  // Of each pack in `rows_`, and then the end.
};

}  // namespace lockstep
