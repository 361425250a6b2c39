// Streams offloaded state through the update, a piece at a time.
#pragma once

#include "static/program.h"

namespace lockstep::ir {

// Each update of such state becomes, for each piece: fetch, update and store.
void StreamOffloadedState(Program& program);

}  // namespace lockstep::ir
