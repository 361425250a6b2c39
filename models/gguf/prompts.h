// How llama.cpp is to begin a prompt and to end an answer: the special tokens and the chat
// template.
#pragma once

#include "models/gguf/file.h"
#include "models/gguf/splitting.h"
#include "models/hf/source.h"

namespace lockstep::gguf {

// llama.cpp treats plain text and conversations alike. Where the tokenizer does not, the keys suit
// conversations, and a note says what that leaves.
Metadata PromptsOf(const Tokenizer& tokenizer, const Splitting& splitting,
                   const models::LoadedModel& loaded, int64_t rows);

}  // namespace lockstep::gguf
