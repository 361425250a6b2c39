#include "data/chat/inputs.h"

#include <algorithm>

#include "core/text.h"

namespace lockstep::chat {
namespace {

using jinja::TemplateValue;

// In Transformers these are options of the call, and never reach the template.
constexpr std::string_view kCallOptions[] = {"add_generation_prompt",
                                             "chat_template",
                                             "continue_final_message",
                                             "max_length",
                                             "messages",
                                             "padding",
                                             "tokenize",
                                             "sanitize_control_tokens",
                                             "tools",
                                             "truncation"};

// Null members are dropped, and reasoning goes by the names that templates read.
TemplateValue MessageValue(const Json& message) {
  Require(message.Is<Json::Object>(), "a message must be an object");
  TemplateValue::Members members;
  Json reasoning;
  for (const char* key : {"reasoning", "thinking", "reasoning_content"}) {
    if (!message[key].is_null()) reasoning = message[key];
  }
  if (!reasoning.is_null()) members.emplace_back("thinking", TemplateValue::FromJson(reasoning));
  for (const auto& [key, value] : message.AsObject()) {
    if (!value.is_null())
      members.emplace_back(TemplateValue::FromJson(key), TemplateValue::FromJson(value));
  }
  if (!reasoning.is_null())
    members.emplace_back("reasoning_content", TemplateValue::FromJson(reasoning));
  return members;
}

}  // namespace

Json ConfigOf(const Tokenizer& tokenizer) {
  const auto file = tokenizer.files().find("tokenizer_config.json");
  return file == tokenizer.files().end() ? Json() : Json::Parse(file->second);
}

std::map<std::string, std::string> SourcesOf(const Tokenizer& tokenizer) {
  const auto file = tokenizer.files().find(Tokenizer::kChatTemplateFile);
  if (file != tokenizer.files().end()) return {{"default", file->second}};
  return WithContext("\"chat_template\" in tokenizer_config.json", [&] {
    const Json given = ConfigOf(tokenizer)["chat_template"];
    std::map<std::string, std::string> sources;
    if (given.Is<Json::Array>()) {
      for (const Json& named : given.AsArray())
        sources[named["name"].AsString()] = named["template"].AsString();
    } else if (given.Is<Json::Object>()) {
      for (const auto& [name, source] : given.AsObject()) sources[name] = source.AsString();
    } else if (!given.is_null()) {
      sources["default"] = given.AsString();
    }
    return sources;
  });
}

void AddVariables(const Conversation& conversation, jinja::Namespace& variables) {
  const auto& [messages, tools, kwargs] = conversation;
  Require(messages.Is<Json::Array>() && !messages.AsArray().empty(),
          "a conversation must be a list of at least one message");
  TemplateValue::Items values;
  for (const Json& message : messages.AsArray()) values.push_back(MessageValue(message));
  variables["messages"] = std::move(values);
  Require(tools.is_null() || (tools.Is<Json::Array>() &&
                              std::ranges::all_of(tools.AsArray(), &Json::Is<Json::Object>)),
          "\"tools\" must be a list of objects");
  variables["tools"] = TemplateValue::FromJson(tools);
  variables["documents"] = TemplateValue::None();
  if (kwargs.is_null()) return;
  Require(kwargs.Is<Json::Object>(), "\"chat_template_kwargs\" must be an object");
  for (const auto& [name, value] : kwargs.AsObject()) {
    Require(std::ranges::count(kCallOptions, name) == 0, "\"chat_template_kwargs\" cannot set \"",
            Shortened(name), "\"");
    variables[name] = TemplateValue::FromJson(value);
  }
}

}  // namespace lockstep::chat
