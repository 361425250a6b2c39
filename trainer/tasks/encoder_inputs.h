// Reading and padding the inputs of an encoder.
#pragma once

#include "trainer/tasks/token_rows.h"

namespace lockstep::trainer {

// Cuts a tokenized row to the maximum length. True if it was longer.
bool Truncate(const TaskContext& context, Example& example, bool labels_align);

// One text or two with the model's special tokens, cut to the maximum length. Counts the cuts.
Example EncodeText(const TaskContext& context, const std::string& text,
                   const std::optional<std::string>& pair, int64_t& truncated);

// "input_ids", "attention_mask", and "token_type_ids" if the model takes them.
Batch CollateEncoderInputs(const TaskContext& context, const std::vector<Example>& examples);

}  // namespace lockstep::trainer
