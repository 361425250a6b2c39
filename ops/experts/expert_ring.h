// Takes rows to the expert ranks that hold their experts, and brings the results back.
//
// The ranks take turns: in turn i, each sends to the rank i after it, and serves the rank i before
// it. So a rank holds the rows of only one other at a time, and never mixes two micro-batches.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ops/core/op.h"

namespace lockstep {

// One rank's rows for this rank's experts. `starts` says where each of those begins among them.
struct VisitingRows {
  std::vector<int64_t> starts;
  std::vector<kernels::Array> in;
  std::vector<kernels::Array> out;
};

// All expert ranks call it together. `in` and `out` are matrices of this rank's rows, and `starts`
// is Routes::starts. Calls `serve` once for each rank, which is to fill its `out`.
void ServeExpertRanks(const kernels::Array& starts, const std::vector<kernels::Array>& in,
                      const std::vector<kernels::Array>& out, const std::string& name,
                      absl::FunctionRef<void(const VisitingRows&)> serve);

// For the rule of an op that does so with the weights of `held` experts.
void CheckExpertRanks(const TensorType& starts, int64_t held, const Attrs& attrs);

// What a rank sends for so many matrices like `rows`, if the load is even.
double BytesToExpertRanks(const kernels::Array& rows, int matrices);

}  // namespace lockstep
