// Runs a pass on a program's text.
#pragma once

#include "core/testing.h"
#include "static/pass_manager.h"
#include "static/serialize.h"
#include "static/text.h"

namespace lockstep::ir {

// The result has been verified, saved and loaded.
inline std::string After(const std::function<void(Program&)>& pass, std::string_view text) {
  Program program = OrThrow(Parse(text));
  OrThrow(RunPasses({{"parsed", [](Program&) {}}, {"tested", pass}}, nullptr, program));
  return "\n" + Print(OrThrow(Deserialize(Serialize(program))));
}

}  // namespace lockstep::ir
