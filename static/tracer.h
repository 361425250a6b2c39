// Tracing: runs a function on stand-ins for its inputs, and records each op as an instruction.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "static/program.h"

namespace lockstep::ir {

struct Traced {
  Program program;

  // The real tensors that the function used, by their names in the program. Gradient sums are not
  // among them: an executor has its own.
  TensorMap state;

  int stages = 1;  // Of the pipeline that its weights belong to.
};

// Throws what `function` throws.
Traced Trace(const std::function<TensorMap(const TensorMap&)>& function,
             const std::map<std::string, TensorType>& inputs);

}  // namespace lockstep::ir
