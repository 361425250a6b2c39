// The families of models that are not built in: a user's, and the stand-in for a stored program's.
#pragma once

#include <optional>

#include "models/model.h"
#include "trainer/options.h"

namespace lockstep::trainer {

// Throws for a spec that contradicts itself or the flags. Fills in its task.
void AdoptSpec(Options& options);

// Unset if the model's configuration is to choose among the built-in ones.
std::optional<models::Family> OwnFamily(const Options& options);

}  // namespace lockstep::trainer
