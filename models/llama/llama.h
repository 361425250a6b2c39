// Llama: RMS norm, rotary positions, grouped-query attention and a gated MLP.
#pragma once

#include "models/model.h"

namespace lockstep::models {

Family LlamaFamily();

}  // namespace lockstep::models
