// Runs passes in order, and verifies the program after each.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "static/ir/program.h"

namespace lockstep::ir {

struct Pass {
  std::string name;
  std::function<void(StaticProgram&)> run;  // May throw Error.
};

// Gets a pass's name, and the program's text after it.
using PassObserver = std::function<void(std::string_view pass, const std::string& text)>;

// An error names the pass that failed or broke a rule. `observer` may be null.
absl::Status RunPasses(const std::vector<Pass>& passes, const PassObserver& observer,
                       StaticProgram& program);

}  // namespace lockstep::ir
