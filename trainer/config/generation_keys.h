// From the generation flags and the model's generation_config.json to GenerateOptions.
#pragma once

#include <string>

#include "generation/options.h"
#include "io/json.h"
#include "trainer/config/options.h"

namespace lockstep::trainer {

// Where neither a flag nor the file sets a length, max_new_tokens is `usual_length`.
GenerateOptions GenerateOptionsOf(const Options& options, const Json& config,
                                  const Json& generation_config, int64_t usual_length);

// A note that names the file's settings which would change the text, but which no flag replaces or
// asks for. Empty if there are none. A model without the file has them in its config.json.
std::string UnappliedGenerationKeys(const Options& options, const Json& config,
                                    const Json& generation_config);

}  // namespace lockstep::trainer
