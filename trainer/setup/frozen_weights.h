// Chooses the format of each frozen weight, from the flags and the model's files.
#pragma once

#include "io/json.h"
#include "models/hf/source.h"

namespace lockstep::trainer {

class Setup;

// The key under which a training program's manifest has HeldDTypes.
inline constexpr char kHeldKey[] = "held";

// For a model that is not laid out yet. A command that does not train freezes it first.
void HoldFrozenWeights(const Setup& setup, const models::LoadedModel& loaded);

// The dtype of each weight that is frozen in floats, by name. A program's ops depend on them.
Json HeldDTypes(const models::Network& model);

}  // namespace lockstep::trainer
