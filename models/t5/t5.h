// T5, and T5 v1.1, which has a gated MLP and an output layer of its own.
//
// Inputs are "input_ids", "attention_mask" and "decoder_input_ids".
#pragma once

#include "models/model.h"

namespace lockstep::models {

Family T5Family();

}  // namespace lockstep::models
