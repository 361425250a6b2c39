// GPT-2, with its language-model head.
#pragma once

#include "models/model.h"

namespace lockstep::models {

Family Gpt2Family();

}  // namespace lockstep::models
