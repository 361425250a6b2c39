#include "data/tokenizer/tokenizer.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "data/tokenizer/pipeline.h"
#include "data/tokenizer/plain_files.h"
#include "data/unicode.h"
#include "io/file.h"

namespace lockstep {
namespace {

using tokenizer::After;
using Slot = Tokenizer::Pipeline::Slot;

// FileNames starts with this many that each can define a tokenizer, in order of preference.
constexpr int kDefiningFiles = 5;

// Transformers' "longest_first": the shorter sequence keeps up to half of the room.
void CutToFit(Tokenizer::Ids& first, Tokenizer::Ids& second, size_t room) {
  if (first.size() + second.size() <= room) return;
  Tokenizer::Ids& shorter = first.size() <= second.size() ? first : second;
  Tokenizer::Ids& longer = first.size() <= second.size() ? second : first;
  shorter.resize(std::min(shorter.size(), room / 2));
  longer.resize(room - shorter.size());
}

}  // namespace

const std::vector<std::string>& Tokenizer::FileNames() {
  static const auto* const names = new std::vector<std::string>{
      "tokenizer.json",    "vocab.txt",          "spiece.model",          "tokenizer.model",
      "vocab.json",        "merges.txt",         "tokenizer_config.json", "special_tokens_map.json",
      "added_tokens.json", "chat_template.jinja"};
  return *names;
}

std::optional<Tokenizer> Tokenizer::Load(
    const std::function<std::optional<std::string>(const std::string&)>& find) {
  Files files;
  const auto read = [&](const std::string& name) {
    const std::optional<std::string> path = find(name);
    if (path) files[name] = ReadFile(*path);
    return path.has_value();
  };
  const auto rest = FileNames().begin() + kDefiningFiles;
  if (std::none_of(FileNames().begin(), rest, read)) return std::nullopt;
  for (auto name = rest; name != FileNames().end(); ++name) {
    if (*name != "merges.txt" || files.contains("vocab.json")) read(*name);
  }
  return FromFiles(std::move(files));
}

Tokenizer Tokenizer::FromFiles(Files files) {
  Tokenizer result;
  result.pipeline_ = std::make_shared<Pipeline>(std::move(files));
  return result;
}

Tokenizer Tokenizer::Bytes() {
  Json::Object vocabulary;
  for (int byte = 0; byte < 256; ++byte) {
    vocabulary.emplace_back(tokenizer::BytesToAlphabet(std::string(1, static_cast<char>(byte))),
                            byte);
  }
  const Json config = Json::Object{{"tokenizer_class", "PreTrainedTokenizerFast"}};
  return FromFiles(
      {{"tokenizer.json", tokenizer::DescribeByteLevel(vocabulary, {}).ToPrettyString()},
       {"tokenizer_config.json", config.ToPrettyString()}});
}

Tokenizer::Ids Tokenizer::Encode(std::string_view text, bool continues) const {
  Require(FindInvalidUtf8(text) == std::string_view::npos, "the text is not UTF-8");
  const Pipeline& p = *pipeline_;
  Ids ids;
  const auto encode_words = [&](std::string_view normalized, After after) {
    p.encode(normalized, after, ids);
  };
  p.raw_tokens.Split(text, continues ? After::kMoreText : After::kNothing, ids,
                     [&](std::string_view part, After after) {
                       p.normalized_tokens.Split(p.normalize(part, after), after, ids,
                                                 encode_words);
                     });
  return ids;
}

Encoding Tokenizer::Assemble(Ids first, std::optional<Ids> second, int64_t max_length) const {
  const std::vector<Slot>& slots = second ? pipeline_->pair : pipeline_->single;
  const int64_t markers =
      std::ranges::count_if(slots, [](const Slot& slot) { return slot.id >= 0; });
  Require(max_length > markers, "a length of ", max_length, " leaves no room beside the ", markers,
          " special tokens");
  Ids other = std::move(second).value_or(Ids());
  Encoding encoding{.truncated = std::ssize(first) + std::ssize(other) > max_length - markers};
  CutToFit(first, other, max_length - markers);
  for (const Slot& slot : slots) {
    const std::span<const int32_t> ids =
        slot.id >= 0 ? std::span(&slot.id, 1)
                     : std::span<const int32_t>(slot.id == Slot::kFirst ? first : other);
    encoding.ids.insert(encoding.ids.end(), ids.begin(), ids.end());
    encoding.type_ids.resize(encoding.ids.size(), slot.type_id);
  }
  return encoding;
}

std::string Tokenizer::Decode(std::span<const int32_t> ids) const {
  tokenizer::Words tokens;
  for (const int32_t id : ids) {
    if (!IsSpecial(id) && !Token(id).empty()) tokens.emplace_back(Token(id));
  }
  return RepairUtf8(absl::StrJoin(pipeline_->decode(std::move(tokens)), ""));
}

int64_t Tokenizer::size() const {
  return std::max(pipeline_->vocabulary.size(), pipeline_->added.size());
}

std::string_view Tokenizer::Token(int32_t id) const {
  const std::string_view added = pipeline_->added.Token(id);
  return added.empty() ? pipeline_->vocabulary.Token(id) : added;
}

bool Tokenizer::StartsWord(int32_t id) const {
  return pipeline_->subword_prefix && !Token(id).starts_with(*pipeline_->subword_prefix);
}

bool Tokenizer::IsSpecial(int32_t id) const { return pipeline_->special.contains(id); }

std::optional<int32_t> Tokenizer::SpecialId(std::string_view role) const {
  const Json& token = pipeline_->config[role];
  // BERT's folders name no special tokens, and leave them to its tokenizer class.
  if (token.is_null()) return role == "mask_token" ? pipeline_->Find("[MASK]") : std::nullopt;
  return pipeline_->Find(ContentOf(token));
}

const Tokenizer::Files& Tokenizer::files() const { return pipeline_->files; }

}  // namespace lockstep
