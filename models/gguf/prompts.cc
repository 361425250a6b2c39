#include "models/gguf/prompts.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "core/status.h"
#include "core/text.h"
#include "data/chat/chat_template.h"
#include "generation/settings.h"
#include "io/progress.h"

namespace lockstep::gguf {
namespace {

using Ids = Tokenizer::Ids;

// llama.cpp stops at these, and at some more, whatever the file says.
constexpr std::array kKnownEnds = {
    "</s>",       "<eos>",         "<|endoftext|>", "<|end_of_text|>",
    "<|im_end|>", "<end_of_turn>", "<|eot_id|>",    "<|eom_id|>"};

void AddId(std::string_view role, std::optional<int32_t> id, Metadata& metadata) {
  if (!id) return;
  metadata.emplace_back(absl::StrCat("tokenizer.ggml.", role, "_token_id"),
                        static_cast<uint32_t>(*id));
}

// The tokenizer's own comes first, since llama.cpp gives that one to the template as "eos_token".
Ids EndsOf(const Tokenizer& tokenizer, const std::optional<ChatTemplate>& chat,
           const Ids& configured, int64_t rows) {
  Ids ends;
  const auto add = [&](int32_t id) {
    if (id < rows && std::ranges::count(ends, id) == 0) ends.push_back(id);
  };
  if (const std::optional<int32_t> own = tokenizer.SpecialId("eos_token")) add(*own);
  if (chat) std::ranges::for_each(chat->EndOfTurnIds(), add);
  std::ranges::for_each(configured, add);
  Require(!ends.empty(),
          "the model has no end token, so llama.cpp would take an ordinary one for it; set "
          "\"eos_token_id\" in config.json");
  return ends;
}

void AddEnds(const Tokenizer& tokenizer, Ids ends, Metadata& metadata) {
  metadata.emplace_back("tokenizer.ggml.eos_token_ids", ends);  // Ollama's own engine reads this.
  constexpr std::array kRoles = {"eos", "eot", "eom"};
  for (int64_t i = std::ssize(ends) - 1; i > 0 && ends.size() > kRoles.size(); --i) {
    if (std::ranges::count(kKnownEnds, tokenizer.Token(ends[i])) != 0) ends.erase(ends.begin() + i);
  }
  Require(ends.size() <= kRoles.size(), "llama.cpp takes three end tokens, and the model has ",
          ends.size(), "; shorten \"eos_token_id\" in generation_config.json");
  for (size_t i = 0; i < ends.size(); ++i) AddId(kRoles[i], ends[i], metadata);
}

// The token that the tokenizer puts before a text. A prompt gets none of those that follow it.
std::optional<int32_t> StartOfText(const Tokenizer& tokenizer) {
  const Ids ids = tokenizer.Assemble({-1}, {}).ids;
  const int64_t count = std::ranges::find(ids, -1) - ids.begin();
  Require(count <= 1, "the tokenizer puts ", count,
          " tokens before a text, and llama.cpp only one");
  return count == 1 ? std::optional(ids[0]) : std::nullopt;
}

std::optional<int32_t> StartOfChat(const ChatTemplate& chat) {
  const Json::Array messages = {Json::Object{{"role", "user"}, {"content", "Well?"}}};
  const Ids ids = CatchErrors([&] { return chat.Ids({messages}, true); }).value_or(Ids());
  return ids.empty() ? std::nullopt : std::optional(ids[0]);
}

bool AddsSpace(Prefix prefix, bool chat_starts_with_added_token) {
  if (prefix == Prefix::kFirst && chat_starts_with_added_token) {
    Note(
        "In llama.cpp, begin a prompt that is no conversation with a space: the tokenizer adds one "
        "there, and llama.cpp could not without adding others to conversations");
    return false;
  }
  if (prefix == Prefix::kFirst || prefix == Prefix::kIfMissing) {
    Note(absl::StrCat("Unlike the tokenizer, llama.cpp adds a space ",
                      prefix == Prefix::kFirst ? "after each special token, and " : "",
                      "before a text that begins with one"));
  }
  return prefix != Prefix::kNever;
}

// Of the tokens that have a role, llama.cpp gives a template only two.
std::string WithNamedTokens(const std::string& source, const Tokenizer& tokenizer) {
  std::string settings;
  for (const auto& [role, token] : tokenizer.NamedTokens()) {
    if (role == "bos_token" || role == "eos_token" || !absl::StrContains(source, role)) continue;
    absl::StrAppend(&settings, "{% set ", role, " = ", Json(token).ToString(), " %}\n");
  }
  return settings + source;
}

}  // namespace

Metadata PromptsOf(const Tokenizer& tokenizer, const Splitting& splitting,
                   const models::LoadedModel& loaded, int64_t rows) {
  const std::optional<ChatTemplate> chat = ChatTemplate::Of(tokenizer);
  const std::optional<int32_t> chat_start = chat ? StartOfChat(*chat) : std::nullopt;
  const std::optional<int32_t> text_start = StartOfText(tokenizer);
  const bool adds_start = text_start && chat_start.value_or(*text_start) == *text_start;
  if (text_start && !adds_start) {
    Note(absl::StrCat("In llama.cpp, begin a prompt that is no conversation with ",
                      Shortened(tokenizer.Token(*text_start)),
                      ": the tokenizer adds it there, and the chat template does not"));
  }
  if (splitting.composes)
    Note("The tokenizer normalizes text to NFC, as most text already is, and llama.cpp does not");
  if (splitting.name == "tekken") {
    Note(
        "llama.cpp only comes close to this pre-tokenizer: it may cut a word otherwise at a "
        "combining mark, or at a capital that is not ASCII");
  }

  Metadata metadata;
  const Ids ends =
      EndsOf(tokenizer, chat,
             ConfiguredIds(loaded.config, loaded.generation_config, "eos_token_id", rows), rows);
  AddEnds(tokenizer, ends, metadata);
  const auto in_model = [&](std::optional<int32_t> id) { return id < rows ? id : std::nullopt; };
  const auto start = in_model(adds_start ? text_start : tokenizer.SpecialId("bos_token"));
  Require(start || !adds_start, "the model has no row for the token that begins each text");
  // Without the key, llama.cpp would take an ordinary token here too.
  AddId("bos", start.value_or(ends[0]), metadata);
  AddId("unknown", in_model(tokenizer.SpecialId("unk_token")), metadata);
  AddId("padding", in_model(tokenizer.SpecialId("pad_token")), metadata);
  metadata.emplace_back("tokenizer.ggml.add_bos_token", adds_start);
  metadata.emplace_back("tokenizer.ggml.add_eos_token", false);
  metadata.emplace_back("tokenizer.ggml.add_space_prefix",
                        AddsSpace(splitting.prefix, chat_start && tokenizer.IsAdded(*chat_start)));
  if (const std::optional<std::string> source = ChatTemplate::SourceOf(tokenizer))
    metadata.emplace_back("tokenizer.chat_template", WithNamedTokens(*source, tokenizer));
  if (const std::optional<std::string> source = ChatTemplate::ToolSourceOf(tokenizer))
    metadata.emplace_back("tokenizer.chat_template.tool_use", WithNamedTokens(*source, tokenizer));
  return metadata;
}

}  // namespace lockstep::gguf
