// The ways to fill a Pipeline from its files, one for each Reading.
#pragma once

#include "data/tokenizer/pipeline.h"

namespace lockstep::tokenizer {

// What the config.json beside the files says. Both are empty if there is none.
struct ModelBeside {
  std::string type;
  std::string tokenizer_class;  // As ClassOfModel gives it.
};

// As Transformers does. What cannot be done so is refused, or named in the pipeline's notes.
void ReadStrictly(const ModelBeside& model, const TokenizerUse& use, Tokenizer::Pipeline& pipeline);

// Reading::kFirst, which passes over much of tokenizer_config.json.
void ReadAsFirstRelease(Tokenizer::Pipeline& pipeline);

}  // namespace lockstep::tokenizer
