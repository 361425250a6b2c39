// Scopes that change how the calling thread's ops are recorded, in both modes.
#pragma once

#include <string>

#include "core/scoped.h"

namespace lockstep {

// Ops inside record nothing for a backward pass.
class [[nodiscard]] NoGradScope {
 public:
  NoGradScope();

 private:
  ScopedValue<bool> enabled_;
};

// Ops inside belong to the module at `path`. It shows in errors and programs, and keys dropout.
class [[nodiscard]] ModuleScope {
 public:
  explicit ModuleScope(std::string path);

 private:
  ScopedValue<std::string> path_;
};

}  // namespace lockstep
