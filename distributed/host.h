// Small exchanges of host values among ranks. Each waits until it is done, and `what` says what
// it is for, as in "counting labels".
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "distributed/mesh.h"

namespace lockstep::distributed {

inline bool IsRankZero() { return Group(Axis::kWorld).rank() == 0; }

// It may wait for work of any length: the timeout counts only while a rank is silent or idle.
void Barrier(const std::string& what);

void SumOverRanks(std::span<int64_t> values, const std::string& what, Axis axis = Axis::kWorld);

// Each rank's text, in their order.
std::vector<std::string> GatherText(const std::string& text, const std::string& what,
                                    Axis axis = Axis::kWorld);

}  // namespace lockstep::distributed
