// Tracing: runs a function on stand-ins for its inputs, and records each op as an instruction.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "static/ir/program.h"

namespace lockstep::ir {

// How a traced function's inputs and outputs lie on the tensor-parallel ranks.
struct Boundary {
  // The inputs that the program reads, and that no placement rule took to be a rank's shard.
  std::set<std::string> replicated_inputs;
  std::map<std::string, Placements> sharded_outputs;
};

struct Traced {
  StaticProgram program;

  // The real tensors that the function used, by their names in the program. Gradient sums are not
  // among them: an executor has its own.
  TensorMap state;

  int stages = 1;  // Of the pipeline that its weights belong to.
  Boundary boundary;
};

// Throws what `function` throws.
Traced Trace(const std::function<TensorMap(const TensorMap&)>& function,
             const std::map<std::string, TensorType>& inputs);

}  // namespace lockstep::ir
