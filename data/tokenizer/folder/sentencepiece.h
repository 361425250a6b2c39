// Tokenizers that come as a lone SentencePiece model.
#pragma once

#include "data/tokenizer/pipeline.h"

namespace lockstep::tokenizer {

// As a tokenizer.json with a "model" and a "normalizer", as Transformers converts it. The pieces
// that are matched whole are under "additional_special_tokens".
Json DescribeSentencePiece(const std::string& model);

// What the library itself does with the model, for Tokenizer::Describe.
Json DescribeLibrary(const std::string& model);

// Adds `tokens` to a described Unigram model, the last one first.
void AppendPieces(const Words& tokens, Json& description);

// True if the model puts a space before every text, as most do. ERNIE 4.5's does not.
bool AddsDummyPrefix(const std::string& model);

// Has the SentencePiece library encode the pipeline's text, and names the model's special tokens
// where the configuration does not. Returns the ids that begin and end a text. `prefixed`
// is what AddsDummyPrefix gives.
std::pair<std::optional<int32_t>, std::optional<int32_t>> UseSentencePiece(
    const std::string& file, Tokenizer::Pipeline& pipeline, bool prefixed = true);

}  // namespace lockstep::tokenizer
