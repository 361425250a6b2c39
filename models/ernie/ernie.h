// ERNIE, and BERT, which is ERNIE without task-type embeddings. Each has pre-training, masked-LM,
// classification and regression heads.
//
// Inputs are "input_ids", "attention_mask" and optionally "token_type_ids". With "label_positions",
// indices into the flattened batch, a masked-LM head gives logits for those positions alone.
#pragma once

#include "models/model.h"

namespace lockstep::models {

Family ErnieFamily();
Family BertFamily();

}  // namespace lockstep::models
