// What both modes share in gathering split weights.
#pragma once

#include <string>

namespace lockstep {

// Weights are gathered a block at a time. A block is a name up to its first part that is a number,
// such as "transformer.h.3", or else the whole name.
std::string BlockOf(const std::string& weight);

}  // namespace lockstep
