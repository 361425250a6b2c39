// A tiny model that can chat, rows for it, and a readable view of what training sees.
#pragma once

#include <iostream>

#include "core/math/random.h"
#include "data/tokenizer/tokenizer.h"
#include "tests/support/run.h"

namespace lockstep {

// The ids from 256 on. The first is the tokenizer's end token, and the second ends a turn.
inline constexpr const char* kChatTokens[] = {"<eos>", "<end>"};

// A turn is the role's first letter, a colon, the content and <end>.
inline constexpr char kChatTemplate[] =
    "{% if tools %}T:{{ tools[0].name }}<end>{% endif %}{% if mood %}M:{{ mood }}<end>{% endif %}"
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}";

// A folder with a tokenizer of bytes and kChatTokens, and with `chat_template` unless that is
// empty.
inline std::string ChatTokenizer(const std::string& chat_template = kChatTemplate) {
  const std::string name = chat_template.empty() ? "plain_tokenizer" : "chat_tokenizer";
  Json config =
      Json::Object{{"tokenizer_class", "PreTrainedTokenizerFast"}, {"eos_token", kChatTokens[0]}};
  if (!chat_template.empty()) config.Set("chat_template", chat_template);
  Json tokenizer = Json::Parse(Tokenizer::Bytes().files().at("tokenizer.json"));
  Json::Array added;
  for (const char* token : kChatTokens) {
    added.emplace_back(
        Json::Object{{"id", 256 + added.size()}, {"content", token}, {"special", true}});
  }
  tokenizer.Set("added_tokens", std::move(added));
  Scratch(name + "/tokenizer.json", tokenizer.ToString());
  Scratch(name + "/tokenizer_config.json", config.ToString());
  return ScratchPath(name);
}

// `more` are further members of the object, each after a comma.
inline std::string ChatConfig(const std::string& more = R"(, "eos_token_id": 256)") {
  return Scratch("chat_config.json",
                 R"({"model_type": "llama", "vocab_size": 258, "hidden_size": 32,)"
                 R"( "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 64)" +
                     more + "}");
}

// The flags for fresh weights.
inline std::string ChatModel(const std::string& chat_template = kChatTemplate) {
  return absl::StrCat(" --config_name=", ChatConfig(),
                      " --tokenizer_name=", ChatTokenizer(chat_template), " ");
}

// The user and the assistant take turns.
inline Json Turns(const std::vector<std::string>& contents) {
  Json::Array messages;
  for (const std::string& content : contents) {
    messages.emplace_back(Json::Object{{"role", messages.size() % 2 == 0 ? "user" : "assistant"},
                                       {"content", content}});
  }
  return messages;
}

inline std::string ChatRow(const std::vector<std::string>& contents) {
  return Json(Json::Object{{"messages", Turns(contents)}}).ToString() + "\n";
}

// Conversations of one or two rounds, of which some are longer than 40 tokens.
inline std::string RaggedChats() {
  std::string rows;
  for (uint64_t row = 0; row < 23; ++row) {
    std::vector<std::string> contents(row % 3 == 0 ? 4 : 2);
    for (uint64_t turn = 0; turn < contents.size(); ++turn)
      contents[turn] = absl::StrCat(FoldKey(row, turn)).substr(0, 1 + FoldKey(turn, row) % 15);
    rows += ChatRow(contents);
  }
  return Scratch("chats.jsonl", rows);
}

// Pairs of chats with texts of many lengths. Each chosen answer has letters, and no rejected one.
inline std::string RaggedPairs() {
  std::string rows;
  for (uint64_t row = 0; row < 23; ++row) {
    const auto digits = [&](uint64_t key) {
      return absl::StrCat(FoldKey(row, key)).substr(0, 1 + FoldKey(key, row) % 12);
    };
    const Json pair = Json::Object{
        {"prompt", Turns({digits(0)})}, {"chosen", "ok" + digits(1)}, {"rejected", digits(2)}};
    rows += pair.ToString() + "\n";
  }
  return Scratch("ragged_pairs.jsonl", rows);
}

// The text of `ids`, with brackets around each run of tokens whose labels count.
inline std::string Bracketed(const Json& ids, const Json& labels) {
  std::string text;
  bool open = false;
  for (size_t i = 0; i < ids.AsArray().size(); ++i) {
    const int64_t id = ids.AsArray()[i].AsInt();
    const int64_t label = labels.AsArray().at(i).AsInt();
    EXPECT_THAT(label, testing::AnyOf(id, -100));
    if (std::exchange(open, label != -100) != (label != -100)) text += open ? '[' : ']';
    text += id < 256 ? std::string(1, static_cast<char>(id)) : kChatTokens[id - 256];
  }
  return open ? text + ']' : text;
}

// Runs a command with `input` as standard input.
template <typename... Parts>
std::string Typing(const std::string& input, const Parts&... parts) {
  std::istringstream stream(input);
  const std::unique_ptr<std::streambuf, void (*)(std::streambuf*)> restore(
      std::cin.rdbuf(stream.rdbuf()), [](std::streambuf* own) { std::cin.rdbuf(own); });
  return Lockstep(parts...);
}

// What `run` prints on standard error.
inline std::string NotesOf(const std::function<void()>& run) {
  testing::internal::CaptureStderr();
  const absl::Status status = CatchErrors(run);
  std::string notes = testing::internal::GetCapturedStderr();
  OrThrow(status);
  return notes;
}

}  // namespace lockstep
