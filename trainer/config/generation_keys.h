// Lockstep generates greedily unless flags say otherwise. A model's folder may ask for more.
#pragma once

#include <string>

#include "io/json.h"
#include "trainer/config/options.h"

namespace lockstep::trainer {

// A note that names each setting that would change Transformers' output, and that no flag replaces.
// Empty if there is none. As there, config.json counts only without a generation_config.json.
std::string UnappliedGenerationKeys(const Options& options, const Json& config,
                                    const Json& generation_config);

}  // namespace lockstep::trainer
