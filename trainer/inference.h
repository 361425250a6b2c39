// The functions that run a model with no dropout and no gradients.
#pragma once

#include "trainer/runner.h"
#include "trainer/task.h"

namespace lockstep::trainer {

// "eval": the task's losses, and what its scorer reads.
Work EvalWork(const Task& task, const models::Model& model);

// "forward": the model's own outputs.
Work ForwardWork(const models::Model& model);

// "generate": one step, with its cache.
Work GenerateWork(const models::Model& model);

Generator MakeGenerator(const Options& options, const models::LoadedModel& loaded,
                        const Limits& limits);

}  // namespace lockstep::trainer
