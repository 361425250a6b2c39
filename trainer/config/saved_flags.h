// What a saved model remembers of how its data were read: the flags that are Flag::kRemembered.
// They are the defaults of later commands on that model.
#pragma once

#include <string>
#include <string_view>

#include "io/json.h"
#include "models/hf/source.h"
#include "trainer/config/options.h"

namespace lockstep::trainer {

// Replaces the saved flags in `config` by this run's, whose task has been chosen.
void SaveFlags(const Options& options, Json& config);

// One saved flag's value. Empty if the model has none of that name.
std::string SavedFlag(const Json& config, std::string_view name);

// Fills in the flags that were not given from the saved ones, and tells the user which. They do not
// count as given.
void AdoptSavedFlags(models::ModelSource& source, Options& options);

}  // namespace lockstep::trainer
