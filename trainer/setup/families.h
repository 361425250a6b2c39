// The families of models that are not built in: a user's, and the stand-in for a stored program's.
#pragma once

#include <optional>

#include "models/families/family.h"
#include "trainer/config/options.h"

namespace lockstep::trainer {

// Throws for a spec that contradicts itself or the flags. Fills in its task.
void AdoptSpec(Options& options);

// The stand-in for `program`, if a program for inference is given, or else the spec's model. Unset
// if there is neither: the model's configuration then chooses among the built-in families.
std::optional<models::Family> OwnFamily(const TrainerSpec& spec,
                                        const ProgramFolder* program = nullptr);

}  // namespace lockstep::trainer
