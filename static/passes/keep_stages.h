// Turns the program of a whole pipeline into that of one rank.
#pragma once

#include "static/program.h"

namespace lockstep::ir {

struct PipelinePlace {
  int rank;
  int ranks;
  int stages;
  bool defers_weight_gradients;
};

// Keeps the rank's stages and the optimize part. A value goes once to each other rank that reads
// it, straight from the stage that computes it. All ranks get the outputs, in a stage after the
// last.
//
// Every rank makes its sends and receives from the same program, so each has its partner.
void KeepStages(const PipelinePlace& place, Program& program);

}  // namespace lockstep::ir
