#include "ops/state/weight_placement.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace lockstep {

using distributed::Axis;
using distributed::Group;

distributed::Range Division::RangeOf(int rank) const {
  const auto start = [&](int of) {
    return length / unit * of / Group(Axis::kTensor).size() * unit;
  };
  return {start(rank), start(rank + 1) - start(rank)};
}

distributed::Range Division::OwnRange() const { return RangeOf(Group(Axis::kTensor).rank()); }

std::vector<int> RanksOfStages(const std::vector<int>& stages) {
  std::set<int> ranks;
  for (const int stage : stages) ranks.insert(stage % Group(Axis::kPipeline).size());
  return {ranks.begin(), ranks.end()};
}

std::vector<int> WeightPlacement::Holders() const {
  if (!stages.empty()) return RanksOfStages(stages);
  std::vector<int> all(Group(Axis::kPipeline).size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

bool WeightPlacement::IsHeld() const {
  return IsOnThisExpertRank() &&
         (stages.empty() || std::ranges::binary_search(Holders(), Group(Axis::kPipeline).rank()));
}

bool WeightPlacement::IsOnThisExpertRank() const {
  return !expert_rank || *expert_rank == Group(Axis::kExpert).rank();
}

bool WeightPlacement::IsFirstHolder() const {
  return Holders()[0] == Group(Axis::kPipeline).rank() && Group(Axis::kContext).rank() == 0 &&
         (division || Group(Axis::kTensor).rank() == 0) && IsOnThisExpertRank();
}

}  // namespace lockstep
