// A tokenizer's tokens, with the types and the merges or scores by which llama.cpp finds them.
#pragma once

#include "data/tokenizer/tokenizer.h"
#include "models/gguf/file.h"
#include "models/gguf/splitting.h"

namespace lockstep::gguf {

// `description` is the tokenizer's. llama.cpp needs a token for each of the model's `rows`.
Metadata VocabularyOf(const Tokenizer& tokenizer, const Json& description,
                      const Splitting& splitting, int64_t rows);

}  // namespace lockstep::gguf
