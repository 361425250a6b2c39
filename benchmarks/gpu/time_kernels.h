// Times the kernels of a step on a GPU by events, each against the bound that its bytes or its
// FLOPs set.
#pragma once

namespace lockstep::meter {

// Takes the command line of `lockstep train`, for one GPU, and returns the exit status.
int TimeKernels(int argc, char** argv);

}  // namespace lockstep::meter
