// Transformers does not take a tokenizer.json as it stands: the tokenizer's class rebuilds some
// stages, and tokenizer_config.json sets options of others. Equal ids need the same changes.
#pragma once

#include "io/json.h"

namespace lockstep::tokenizer {

void ApplyOverrides(const Json& config, Json& description);

}  // namespace lockstep::tokenizer
