// The random key of an example, from which a task draws its masks. `index` is its place in the
// data.
#pragma once

#include "core/math/random.h"

namespace lockstep::trainer {

inline uint64_t TrainingKey(uint64_t seed, int64_t epoch, int64_t index) {
  return FoldKey(FoldKey(FoldKey(seed, "examples"), epoch), index);
}

// The same in every run, so that losses compare.
inline uint64_t EvaluationKey(int64_t index) { return FoldKey(FoldKey(0, "evaluation"), index); }

}  // namespace lockstep::trainer
