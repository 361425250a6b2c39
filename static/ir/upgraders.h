// Keeps stored programs working when an op changes. Each change is a row in the table of
// upgraders.cc, under a new format version.
#pragma once

#include <string_view>

#include "static/ir/program.h"

namespace lockstep::ir {

int NewestFormatVersion();

// The oldest version in which all of the program's ops mean what they do today. A program that uses
// no changed op thus still loads in older releases, and they refuse any other.
int FormatVersionOf(const StaticProgram& program);

// Makes a stored instruction, whose op was called `name` in that version, into one of today: gives
// it its op, and the inputs and attributes that the op has gained.
void Upgrade(int format_version, std::string_view name, Instruction& instruction);

}  // namespace lockstep::ir
