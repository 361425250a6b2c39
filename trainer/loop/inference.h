// The functions that run a model with no dropout and no gradients.
#pragma once

#include "trainer/loop/runner.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// "eval": the task's losses, and what its scorer reads.
Work EvalWork(const Task& task, const models::Network& model);

// How many batches of that a rank runs at once, so that all stages of a pipeline have work.
int64_t BatchesInFlight(const Options& options, const Task& task);

// "forward": the model's own outputs.
Work ForwardWork(const models::Network& model);

// One step of generation, with a paged cache or a copied one.
Work GenerateWork(const models::Network& model, bool paged);

// A Runner that throws, naming the likely cause, if the logits or the losses are not finite.
std::unique_ptr<Runner> MakeCheckedRunner(const Options& options, Work work);

}  // namespace lockstep::trainer
