// The text form of a program, for people and for pass tests.
//
//   input %x: f32[batch,4]
//   parameter @w: f32[2,4]
//   %0: f32[batch,2] = linear(%x, @w, _) {out_in=1} forward in "head"
//   assign(!@count, %7) optimize each_step
//   output y = %0
//
// `@` marks state, `!` an input that is written, and `_` one that is absent.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "static/ir/program.h"

namespace lockstep::ir {

std::string Print(const StaticProgram& program);

// Checks the syntax only; Verify checks the rest.
absl::StatusOr<StaticProgram> Parse(std::string_view text);

// True for the characters of a name that needs no quotes.
bool IsNameCharacter(char c);

}  // namespace lockstep::ir
