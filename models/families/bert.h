// What BERT shares with the encoders that grew from it.
#pragma once

#include "models/families/built_in.h"

namespace lockstep::models {

// BERT with its heads. The encoder's weights are under `name`.
TransformerSpec ReadBertLike(const Config& config, const std::string& name);

// Part of a Family::screen.
void ScreenEncoder(Json& config, int64_t vocabulary);

// Older files name a norm's weights as TensorFlow did.
std::string WithOldNormNames(const std::string& name);

}  // namespace lockstep::models
