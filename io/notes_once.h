// For a command that reads its model or its data more than once.
#pragma once

#include <set>
#include <string>

#include "core/scoped.h"

namespace lockstep {

// While it lives, Note prints no line twice.
class [[nodiscard]] NotesOnce {
 public:
  NotesOnce();

 private:
  std::set<std::string> said_;
  ScopedValue<std::set<std::string>*> current_;
};

}  // namespace lockstep
