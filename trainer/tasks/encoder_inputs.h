// Reading and batching the inputs of an encoder.
#pragma once

#include "trainer/tasks/batch_rows.h"

namespace lockstep::trainer {

// Cuts a tokenized row to the maximum length. True if it was longer.
bool Truncate(const TaskContext& context, Example& example, bool labels_align);

// One text or two with the model's special tokens, cut to the maximum length. Counts the cuts.
Example EncodeText(const TaskContext& context, const std::string& text,
                   const std::optional<std::string>& pair, int64_t& truncated);

// The same for a row's text or pair, or else for its tokens.
Example ReadTexts(const TaskContext& context, const Row& row, int64_t& truncated);

// Adds "input_ids" with their mask or their places, and "token_type_ids" if the model takes them.
BatchRows AddEncoderInputs(const TaskContext& context, const std::vector<Example>& examples,
                           bool padded, Batch& batch);

}  // namespace lockstep::trainer
