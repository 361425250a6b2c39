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

namespace lockstep {

struct Encoding {
  std::vector<int32_t> ids;
  std::vector<int32_t> type_ids;
  bool truncated = false;
};

// A handle to read-only tables, so threads may share one. Failures throw Error.
class Tokenizer {
 public:
  using Ids = std::vector<int32_t>;
  using Files = std::map<std::string, std::string>;  // Contents by name.

  // Every file that a tokenizer may have.
  static const std::vector<std::string>& FileNames();

  // `find` gives the path of a model's file, if it has it. Unset if the model has no tokenizer.
  static std::optional<Tokenizer> Load(
      const std::function<std::optional<std::string>(const std::string&)>& find);
  static Tokenizer FromFiles(Files files);

  // 256 tokens: each id is a byte of the UTF-8.
  static Tokenizer Bytes();

  // Adds no special tokens. `continues` says that `text` is a later part of a longer text.
  Ids Encode(std::string_view text, bool continues = false) const;

  // Puts the model's special tokens around one sequence or a pair. Cuts the longer one first, to
  // fit.
  Encoding Assemble(Ids first, std::optional<Ids> second, int64_t max_length = INT64_MAX) const;

  // Leaves out special tokens. Bytes that are not UTF-8 become U+FFFD.
  std::string Decode(std::span<const int32_t> ids) const;

  int64_t size() const;
  std::string_view Token(int32_t id) const;
  bool IsSpecial(int32_t id) const;

  // True for a WordPiece token that continues no word. Other kinds of token do not tell.
  bool StartsWord(int32_t id) const;

  // `role` is a key of tokenizer_config.json, such as "mask_token".
  std::optional<int32_t> SpecialId(std::string_view role) const;

  // What to write beside a model, so that both Lockstep and Transformers load this tokenizer.
  const Files& files() const;

  struct Pipeline;

 private:
  std::shared_ptr<const Pipeline> pipeline_;
};

}  // namespace lockstep
