// Runs a pass on a program's text.
#pragma once

#include "core/testing.h"
#include "static/ir/serialize.h"
#include "static/ir/text.h"
#include "static/pass_manager.h"

namespace lockstep::ir {

// The result has been verified, saved and loaded.
inline std::string After(const std::function<void(StaticProgram&)>& pass, std::string_view text) {
  StaticProgram program = OrThrow(Parse(text));
  OrThrow(RunPasses({{"parsed", [](StaticProgram&) {}}, {"tested", pass}}, nullptr, program));
  return "\n" + Print(OrThrow(Deserialize(Serialize(program))));
}

}  // namespace lockstep::ir
