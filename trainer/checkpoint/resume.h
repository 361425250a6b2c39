// What must stay the same between a checkpoint and the run that resumes from it.
#pragma once

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/loop/stepper.h"

namespace lockstep::trainer {

// Everything that decides the weights, by the name under which a user would change it.
Json RunSettings(const Setup& setup, const models::LoadedModel& loaded, const Dataset& data,
                 const TrainingPlan& plan, const std::vector<Dataset>& validation);

// Takes the checkpoint's rules of reading, and its global batch and instruction set where no flag
// gives them.
void AdoptSettings(const Checkpoint& checkpoint, Options& options);

// Throws, naming each setting that differs. A change of only the rounding, or of the step at
// which the run ends, is allowed with a note.
void CheckSettings(const Checkpoint& checkpoint, const Json& settings);

}  // namespace lockstep::trainer
