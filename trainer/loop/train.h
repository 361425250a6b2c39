// The training loop.
#pragma once

#include <functional>
#include <optional>

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/config/options.h"
#include "trainer/loop/stepper.h"
#include "trainer/spec.h"

namespace lockstep::trainer {

struct Outcome {
  Metrics metrics;
  std::string interruption;  // What to tell the user, if a signal ended the run early.
};

// Runs the `train` command. Gives the last step's metrics, and the last evaluation's.
Outcome Train(Options options);

// Checks that all ranks have found the same checkpoint, or none, and takes over its settings.
void AdoptResume(const std::optional<Checkpoint>& resume, Options& options);

struct Rehearsed {
  int64_t step;                      // The steps that are done.
  std::optional<StepResult> result;  // Unset before the first step, as is the optimizer's state.
  Tensors weights;                   // Those that the run would save.
  Tensors optimizer;
};

// Takes the first --verify_steps steps that Train would, but evaluates nothing, writes nothing and
// calls no callback. `goes_on` hears the start and each step, and says the same on every rank.
void Rehearse(const Options& options, const std::optional<Checkpoint>& resume,
              const std::function<bool(const Rehearsed&)>& goes_on);

}  // namespace lockstep::trainer
