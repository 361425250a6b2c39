// The built-in families. Each is a reader of config.json that describes the shared transformer.
#pragma once

#include "models/families/family.h"
#include "models/transformer/spec.h"

namespace lockstep::models {

// Gives `family` the `limits` and `make` of the transformer that `read` describes.
Family TransformerFamily(TransformerSpec (*read)(const Config& config), Family family);

Family BertFamily();
Family ErnieFamily();
Family Ernie45Family();
Family Gemma3Family();
Family Gpt2Family();
Family LlamaFamily();
Family MistralFamily();
Family Qwen2Family();
Family Qwen3Family();
Family T5Family();

}  // namespace lockstep::models
