// What Transformers hands to Jinja: a template from a tokenizer's files, and the variables of a
// conversation.
#pragma once

#include <map>
#include <string>

#include "data/chat/chat_template.h"
#include "data/chat/jinja/value.h"

namespace lockstep::chat {

// The tokenizer's tokenizer_config.json, or null.
Json ConfigOf(const Tokenizer& tokenizer);

// The Jinja texts by name. A template that has no name is "default".
std::map<std::string, std::string> SourcesOf(const Tokenizer& tokenizer);

// Adds all variables but "add_generation_prompt" to `variables`, which holds the special tokens.
void AddVariables(const Conversation& conversation, jinja::Namespace& variables);

}  // namespace lockstep::chat
