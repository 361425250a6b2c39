// Tokenizers that have no tokenizer.json, described as if they had.
#pragma once

#include "data/tokenizer/tokenizer.h"
#include "io/json.h"

namespace lockstep::tokenizer {

// From vocab.txt, or vocab.json and merges.txt. Adds the family's special tokens to `config`.
Json DescribePlainFiles(const Tokenizer::Files& files, Json& config);

// Byte-level BPE, as GPT-2 has it.
Json DescribeByteLevel(Json vocabulary, Json::Array merges);

}  // namespace lockstep::tokenizer
