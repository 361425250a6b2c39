#include "models/gguf/vocabulary.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "core/text.h"
#include "data/unicode.h"
#include "io/progress.h"
#include "models/gguf/merges.h"

namespace lockstep::gguf {
namespace {

// llama.cpp finds the second to fourth in a text before it cuts that, and prints the fourth as it
// is.
enum TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

struct Tokens {
  std::vector<std::string> texts;
  std::vector<int32_t> types;
};

std::string Quoted(std::string_view token) { return absl::StrCat("'", Shortened(token), "'"); }

// For a token that is found after spaces were marked, which in llama.cpp they are not yet.
void MakeWhole(int64_t id, Prefix prefix, Tokens& tokens) {
  std::string& text = tokens.texts[id];
  Require(
      prefix != Prefix::kAlways, "the token ", Quoted(text),
      " is found after the tokenizer has put a space before the text, which llama.cpp cannot do");
  if (tokens.types[id] != kControl) tokens.types[id] = kUserDefined;
  absl::StrReplaceAll({{kSpaceMark, " "}}, &text);
}

void TypeAddedTokens(const Json& description, const Splitting& splitting, Tokens& tokens) {
  const Json& model = description["model"];
  const auto pieces = model.Has("scores") ? std::ssize(model["scores"].AsArray())
                                          : std::ssize(model["vocab"].AsObject());
  const bool normalizes = !splitting.is_byte_level() && !description["normalizer"].is_null();
  for (const Json& token : description["added_tokens"].AsArray()) {
    const int64_t id = token["id"].AsInt();
    if (id >= std::ssize(tokens.texts)) continue;
    for (const char* option : {"lstrip", "rstrip", "single_word"}) {
      Require(!token[option].AsBool(), "the added token ", Quoted(tokens.texts[id]), " has \"",
              option, "\", which a GGUF file cannot hold");
    }
    if (token["special"].AsBool()) tokens.types[id] = kControl;
    if (normalizes && token["normalized"].AsBool()) {
      MakeWhole(id, splitting.prefix, tokens);
    } else if (tokens.types[id] != kControl) {
      // Gemma adds its runs of marked spaces, which real spaces reach only through the merges.
      const bool has_spaces = !splitting.is_byte_level() && id < pieces &&
                              absl::StrContains(tokens.texts[id], kSpaceMark);
      if (!has_spaces) tokens.types[id] = kUserDefined;
    }
  }
  if (!model.Has("whole_pieces")) return;
  for (const Json& id : model["whole_pieces"].AsArray()) {
    if (id.AsInt() < std::ssize(tokens.types) && tokens.types[id.AsInt()] == kNormal)
      MakeWhole(id.AsInt(), splitting.prefix, tokens);
  }
}

// Also refuses what llama.cpp would abort on.
absl::flat_hash_map<std::string, int64_t> IdsOf(const Tokens& tokens) {
  absl::flat_hash_map<std::string, int64_t> ids;
  for (const std::string& text : tokens.texts) {
    Require(!absl::StrContains(text, '\0'), "llama.cpp cannot read the token ", Quoted(text));
    Require(ids.emplace(text, std::ssize(ids)).second, "two tokens would both be ", Quoted(text),
            " to llama.cpp");
  }
  return ids;
}

void TypeBytes(const absl::flat_hash_map<std::string, int64_t>& ids, Tokens& tokens) {
  for (int byte = 0; byte < 256; ++byte) {
    const std::string text = absl::StrFormat("<0x%02X>", byte);
    if (ids.contains(text)) {
      tokens.types[ids.at(text)] = kByte;
      continue;
    }
    // Gemma has a tab in place of that byte.
    Require(byte < 128 && ids.contains(std::string(1, static_cast<char>(byte))),
            "the tokenizer lacks the byte token ", text, ", which llama.cpp needs");
  }
}

std::vector<float> ScoresOf(const Json& model, const Tokens& tokens) {
  std::vector<float> scores;
  if (model.Has("scores")) {
    for (const Json& score : model["scores"].AsArray())
      scores.push_back(static_cast<float>(score.AsDouble()));
  } else {
    const MergeScores merges(model);
    for (size_t id = 0; id < tokens.texts.size(); ++id) {
      const auto score = tokens.types[id] == kNormal ? merges.Of(tokens.texts[id]) : 0.0F;
      if (!score) {
        Fail("llama.cpp would make the token ", Quoted(tokens.texts[id]),
             " of two that the tokenizer's merges never join");
      }
      scores.push_back(*score);
    }
  }
  scores.resize(tokens.texts.size());
  return scores;
}

// A byte that has no token is dropped by llama.cpp, and by a tokenizer without an unknown token.
void CheckUnknownBytes(const Json& model, const Tokens& tokens) {
  if (model["unk_token"].is_null()) return;
  const auto is_byte = [](std::string_view text) {
    return TakeCharacter(text) <= U'Ń' && text.empty();
  };
  Require(std::ranges::count_if(tokens.texts, is_byte) >= 256,
          "the tokenizer gives its \"unk_token\" for bytes that llama.cpp would drop");
}

// Gemma 3's text models have no row for the last added token, which stands for an image.
void CheckTokensWithoutRows(const Tokenizer& tokenizer, int64_t rows) {
  for (int64_t id = rows; id < tokenizer.size(); ++id) {
    Require(tokenizer.IsAdded(static_cast<int32_t>(id)), "the tokenizer has ", tokenizer.size(),
            " tokens, and the model only ", rows);
  }
  if (tokenizer.size() <= rows) return;
  Note(absl::StrCat("Left out, as the model has no row for them: the added tokens from ",
                    Quoted(tokenizer.Token(static_cast<int32_t>(rows))), " on"));
}

}  // namespace

Metadata VocabularyOf(const Tokenizer& tokenizer, const Json& description,
                      const Splitting& splitting, int64_t rows) {
  CheckTokensWithoutRows(tokenizer, rows);
  Tokens tokens;
  for (int32_t id = 0; id < rows; ++id) {
    std::string_view text = tokenizer.Token(id);
    // Qwen has this among its ordinary tokens, where no word can reach it. llama.cpp would take it
    // for an end token by its name, and find it in texts.
    if (text == "</s>" && splitting.is_byte_level() && !tokenizer.IsAdded(id)) text = "";
    tokens.texts.push_back(text.empty() ? absl::StrCat("[PAD", id, "]") : std::string(text));
    tokens.types.push_back(text.empty() ? kUnused : kNormal);
  }
  TypeAddedTokens(description, splitting, tokens);
  for (int32_t id = 0; id < rows; ++id) {
    if (!tokenizer.IsSpecial(id) || tokens.types[id] == kControl) continue;
    Fail("llama.cpp has no \"split_special_tokens\", and would find ", Quoted(tokens.texts[id]),
         " in a text");
  }
  const absl::flat_hash_map<std::string, int64_t> ids = IdsOf(tokens);
  const Json& model = description["model"];
  Metadata metadata;
  if (splitting.is_byte_level()) {
    CheckUnknownBytes(model, tokens);
    metadata = {{"tokenizer.ggml.model", "gpt2"}, {"tokenizer.ggml.pre", splitting.name}};
    metadata.emplace_back("tokenizer.ggml.merges", MergesOf(model));
  } else {
    TypeBytes(ids, tokens);
    if (const auto unknown = tokenizer.SpecialId("unk_token");
        unknown && *unknown < rows && unknown != tokenizer.SpecialId("eos_token"))
      tokens.types[*unknown] = kUnknown;
    metadata = {{"tokenizer.ggml.model", "llama"}, {"tokenizer.ggml.pre", "default"}};
    metadata.emplace_back("tokenizer.ggml.scores", ScoresOf(model, tokens));
  }
  metadata.emplace_back("tokenizer.ggml.tokens", std::move(tokens.texts));
  metadata.emplace_back("tokenizer.ggml.token_type", std::move(tokens.types));
  return metadata;
}

}  // namespace lockstep::gguf
