// A tokenizer from a SentencePiece model alone, through the SentencePiece library.
#pragma once

#include "data/tokenizer/pipeline.h"

namespace lockstep::tokenizer {

// Special tokens follow T5, or Llama if the file's name or the tokenizer's class says so.
void ReadSentencePiece(const std::string& file, Tokenizer::Pipeline& pipeline);

}  // namespace lockstep::tokenizer
