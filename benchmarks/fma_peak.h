// The machine's limit for matrix work, on the instruction set that the kernels use.
#pragma once

namespace lockstep::benchmarks {

// Runs a millisecond or so of independent multiply-adds, and returns the count of operations.
double RunMultiplyAdds();

}  // namespace lockstep::benchmarks
