// What must stay the same between a checkpoint and the run that resumes from it.
#pragma once

#include "trainer/checkpoint.h"
#include "trainer/stepper.h"

namespace lockstep::trainer {

// Everything that decides the weights, by the name under which a user would change it.
Json RunSettings(const Job& job, const models::LoadedModel& loaded, const Dataset& data,
                 const TrainingPlan& plan, const std::vector<Dataset>& validation);

// Takes the checkpoint's global batch and instruction set, where no flag gives them.
void AdoptSettings(const Checkpoint& checkpoint, Options& options);

// Throws, naming the first setting that differs.
void CheckSettings(const Checkpoint& checkpoint, const Json& settings);

}  // namespace lockstep::trainer
