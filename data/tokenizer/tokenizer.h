// Text to token ids and back, with the ids that Transformers gives.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/reading.h"

namespace lockstep {

class Json;

struct Encoding {
  std::vector<int32_t> ids;
  std::vector<int32_t> type_ids;
  bool truncated = false;
};

// The bytes of a text from `begin` up to `end`.
struct TextSpan {
  size_t begin = 0;
  size_t end = 0;

  bool operator==(const TextSpan&) const = default;
};

// What a tokenizer is loaded for.
struct TokenizerUse {
  Reading reading = Reading::kLatest;
  bool token_types = false;  // The model tells the texts of a pair apart by their type ids.
  std::string model_type;  // Some types overrule a tokenizer's class, once it is saved beside them.
};

// A handle to read-only tables, so threads may share one. Failures throw Error.
class Tokenizer {
 public:
  using Ids = std::vector<int32_t>;
  using Files = std::map<std::string, std::string>;  // Contents by name.

  static constexpr char kChatTemplateFile[] = "chat_template.jinja";

  // Every file that a tokenizer may have.
  static const std::vector<std::string>& FileNames();

  // `find` gives the path of a model's file, if it has it. Unset if the model has no tokenizer.
  static std::optional<Tokenizer> Load(
      const std::function<std::optional<std::string>(const std::string&)>& find,
      const TokenizerUse& use = {});

  // `files` may have the model's config.json, which implies a class where they name none.
  static Tokenizer FromFiles(Files files, const TokenizerUse& use = {});

  // 256 tokens: each id is a byte of the UTF-8.
  static Tokenizer Bytes(bool token_types = false);

  // Adds no special tokens. `continues` says that `text` is a later part of a longer text.
  Ids Encode(std::string_view text, bool continues = false) const;

  // For each id of Encode(text), which go to `ids`: does its token overlap one of `spans`? Those
  // are in order, and begin and end between characters.
  std::vector<bool> EncodeAndMark(std::string_view text, std::span<const TextSpan> spans,
                                  Ids& ids) const;

  // The same, but for each span the index of the first token that overlaps it, or else -1.
  std::vector<int64_t> EncodeAndLocate(std::string_view text, std::span<const TextSpan> spans,
                                       Ids& ids) const;

  // Puts the model's special tokens around one sequence or a pair. Cuts the longer one first, to
  // fit, at the end that "truncation_side" names.
  Encoding Assemble(Ids first, std::optional<Ids> second, int64_t max_length = INT64_MAX) const;

  // Leaves out special tokens. Bytes that are not UTF-8 become U+FFFD.
  std::string Decode(std::span<const int32_t> ids) const;

  // The text that `generated` adds to `prompt`, on which a token's text may depend. Unless it is
  // `finished`, it lacks any end that further tokens could change.
  std::string DecodeAfter(std::span<const int32_t> prompt, std::span<const int32_t> generated,
                          bool finished = true) const;

  // "model_max_length", if the files give one.
  int64_t max_length() const;

  // For the user: where the files are not taken as their author would expect.
  const std::vector<std::string>& notes() const;

  int64_t size() const;
  std::string_view Token(int32_t id) const;
  bool IsSpecial(int32_t id) const;
  bool IsAdded(int32_t id) const;  // Found in a text before it is split. Special tokens are.

  // True for a WordPiece token that continues no word. Other kinds of token do not tell.
  bool StartsWord(int32_t id) const;

  // `role` is a key of tokenizer_config.json, such as "mask_token".
  std::optional<int32_t> SpecialId(std::string_view role) const;

  // The text of each special token that has a role, by that role.
  std::map<std::string, std::string> NamedTokens() const;

  // What to write beside a model, so that both Lockstep and Transformers load this tokenizer.
  const Files& files() const;

  // As a tokenizer.json, with the "normalizer", "pre_tokenizer", "model" and "added_tokens" that
  // are in effect, which may not be the files'. Where the SentencePiece library does the work, the
  // model has "scores" and "whole_pieces" in place of merges. Not for Reading::kFirst.
  Json Describe() const;

  // The same tokenizer, with the Jinja text `source` as the only chat template in its files.
  Tokenizer WithChatTemplate(std::string source) const;

  struct Pipeline;

 private:
  std::shared_ptr<const Pipeline> pipeline_;
  std::shared_ptr<const Files> other_files_;  // In place of the pipeline's, if set.
};

}  // namespace lockstep
