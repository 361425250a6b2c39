// Gathers what is wrong with a command line, so that one message can list it all.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/error.h"

namespace lockstep::trainer {

class Faults {
 public:
  // Notes the Error that `body` throws, or each fault of another Faults that throws in it.
  void Try(const std::function<void()>& body);

  // As Require, but it returns `condition`.
  template <typename... Parts>
  bool Check(bool condition, const Parts&... parts) {
    Try([&] { Require(condition, parts...); });
    return condition;
  }

  bool empty() const { return errors_.empty(); }

  // Does nothing if there are none. The Error has the kind of the first.
  void Throw() const;

 private:
  std::vector<Error> errors_;
};

}  // namespace lockstep::trainer
