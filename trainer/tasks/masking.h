// Hiding tokens for a masked language model.
#pragma once

#include "trainer/tasks/encoder_inputs.h"

namespace lockstep::trainer {

// The positions [begin, end).
struct Word {
  int32_t begin;
  int32_t end;
};

// Chooses --mlm_probability of the words' tokens, in spans of 1 to `longest_span` adjacent whole
// words. With a longest span above 1, spans do not touch. Of the chosen, 80% become the mask token,
// 10% a random token, and 10% stay. Sets the example's labels.
void MaskWords(const TaskContext& context, const std::vector<Word>& words, int longest_span,
               uint64_t key, Example& example);

// Masks the example, with each token that is not special as a word. One that has labels stays.
Example MaskedTokens(const TaskContext& context, Example example, int longest_span, uint64_t key);

// The id of the mask token: the tokenizer's, else the configuration's "mask_token_id", else the
// first id past the tokenizer's.
int32_t MaskToken(const TaskContext& context);

// The encoder's inputs, with "label_positions" and their "labels", as the loss term "tokens".
Batch CollateMasked(const TaskContext& context, const std::vector<Example>& examples);

// Gives an example as many labels as masking would, for planning and compiling.
Example WithUsualShareOfLabels(const DataFlags& flags, Example example);

}  // namespace lockstep::trainer
