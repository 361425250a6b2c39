// A decoder as a GGUF file, which llama.cpp and Ollama run. docs/gguf.md says what is refused.
#pragma once

#include "models/gguf/file.h"
#include "models/hf/source.h"

namespace lockstep::gguf {

// Throws unless such a model can be converted. It needs no weights, so it can come before a
// download.
void RequireLanguageModel(const models::Family& family, std::optional<models::Head> head);

// `quantize` is f16, q8_0 or q4_0. It reads no weight yet, and the result refers to `loaded`.
Contents Convert(const models::Family& family, const models::LoadedModel& loaded,
                 const Tokenizer& tokenizer, std::string_view quantize);

}  // namespace lockstep::gguf
