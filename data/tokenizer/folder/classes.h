// Transformers does not take a tokenizer's files as they stand. A class keeps their vocabulary, and
// builds the other stages from the keys of tokenizer_config.json. Equal ids need the same here.
#pragma once

#include <string>

#include "data/tokenizer/pipeline.h"

namespace lockstep::tokenizer {

// kGeneric is the class that rebuilds nothing.
enum class Class : uint8_t {
  kGeneric,
  kBert,
  kGemma,
  kGpt2,
  kLlama,
  kQwen2,
  kRoberta,
  kT5,
  kXlmRoberta
};

// The class that this name stands for. Unset if Lockstep does not know it.
std::optional<Class> ClassNamed(std::string_view name);
std::string NameOf(Class type);

// The name of the class that config.json asks for or implies, or nothing.
std::string ClassOfModel(const Json& model_config);

// The class that Transformers takes for this type of model, whatever class its folder names.
std::optional<Class> ClassForcedBy(std::string_view model_type);

// The file that holds the class's vocabulary where there is no tokenizer.json.
std::string VocabularyFile(Class type);

// True if a tokenizer.json is of the class's kind. Rebuilt by another class, it would give
// nonsense.
bool Suits(Class type, const Json& description);

// The class's defaults for the keys of tokenizer_config.json that name special tokens.
Json::Object DefaultTokens(Class type);

// A tokenizer.json with the stages that the class builds, without added tokens. `description` may
// be any tokenizer.json whose model is of the class's type.
Json Rebuild(Class type, const Json& config, const Json& description);

// Has the pipeline put the class's special tokens around a text. They must have their ids.
void SetTemplate(Class type, Tokenizer::Pipeline& pipeline);

}  // namespace lockstep::tokenizer
