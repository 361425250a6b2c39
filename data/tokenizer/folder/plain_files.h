// Tokenizers that have no tokenizer.json, described as if they had.
#pragma once

#include "data/tokenizer/tokenizer.h"
#include "io/json.h"

namespace lockstep::tokenizer {

// `file` is vocab.txt, which gives only a "model", or vocab.json, which needs merges.txt.
Json DescribeVocabulary(const std::string& file, const Tokenizer::Files& files);

// Byte-level BPE, as GPT-2 has it.
Json DescribeByteLevel(Json vocabulary, Json::Array merges);

}  // namespace lockstep::tokenizer
