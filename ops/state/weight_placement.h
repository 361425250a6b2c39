// Which tensor, pipeline and expert ranks hold what of a weight.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/shape.h"
#include "distributed/shards.h"

namespace lockstep {

// The tensor ranks cut a weight, seen as [outer, length, inner], along `length`, in whole units.
struct Division {
  distributed::Range RangeOf(int rank) const;
  distributed::Range OwnRange() const;

  // Calls body(place in the whole, place in the part, count) for each run of a rank's elements.
  template <typename Body>
  void ForEachRun(int rank, const Body& body) const {
    const distributed::Range range = RangeOf(rank);
    for (int64_t i = 0; i < outer; ++i) {
      body((i * length + range.start) * inner, i * range.count * inner, range.count * inner);
    }
  }

  Shape whole;
  int axis;
  int64_t outer;
  int64_t length;
  int64_t inner;
  int64_t unit;
};

// The leaves (ops/placement/leaves.h) of the axis of a weight that tensor ranks may cut. Each of
// its `sections` has `units` of `unit` indices.
struct AxisLeaves {
  int64_t Start(int64_t leaf) const { return units * leaf / count * unit; }

  int axis;
  int64_t count;
  int64_t units;
  int64_t unit;
  int64_t sections;
};

// What all weights of a pipeline share. Stage s runs on pipeline rank s % ranks.
struct StageMap {
  int stages;
  std::map<std::string, int> by_block;  // Of the blocks that only one stage uses.
};

// A weight's optimizer state has the same placement as the weight.
struct WeightPlacement {
  // The pipeline ranks that hold it, sorted. Without stages, all of them.
  std::vector<int> Holders() const;
  bool IsHeld() const;
  bool IsOnThisExpertRank() const;

  // True on one of the tensor, context and pipeline ranks that hold the same elements.
  bool IsFirstHolder() const;

  std::optional<Division> division;
  std::vector<int> stages;  // For each time that the forward pass comes to the weight.
  std::shared_ptr<const StageMap> stage_map;
  std::optional<AxisLeaves> leaves;  // At every tensor degree.
  std::optional<int> expert_rank;    // Set if only that rank of the expert axis holds it.
};

// The pipeline ranks that run these stages, sorted.
std::vector<int> RanksOfStages(const std::vector<int>& stages);

}  // namespace lockstep
