// The built-in families. Each is a reader of config.json that describes the shared transformer.
#pragma once

#include "models/families/family.h"
#include "models/transformer/spec.h"

namespace lockstep::models {

// Gives `family` the `limits` and `make` of the transformer that `read` describes.
Family TransformerFamily(TransformerSpec (*read)(const Config& config), Family family);

// The heads that every encoder has. `class_name` begins their classes' names, as "Bert" does.
Architectures EncoderArchitectures(const std::string& class_name);

// Dropout and one linear layer.
ClassifierSpec PlainClassifier(double dropout);

// The classifier that every decoder has, and its Family::is_head.
ClassifierSpec DecoderClassifier();
bool IsInDecoderClassifier(const std::string& name);

Family BertFamily();
Family DistilBertFamily();
Family ErnieFamily();
Family Ernie45Family();
Family Ernie45MoeFamily();
Family Gemma3Family();
Family Gpt2Family();
Family GraniteMoeFamily();
Family LlamaFamily();
Family MistralFamily();
Family MixtralFamily();
Family ModernBertFamily();
Family Qwen2Family();
Family Qwen3Family();
Family Qwen3MoeFamily();
Family RobertaFamily();
Family T5Family();
Family XlmRobertaFamily();

}  // namespace lockstep::models
