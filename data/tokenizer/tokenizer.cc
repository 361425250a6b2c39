#include "data/tokenizer/tokenizer.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "data/tokenizer/folder/classes.h"
#include "data/tokenizer/folder/plain_files.h"
#include "data/tokenizer/folder/readings.h"
#include "data/unicode.h"
#include "io/file.h"

namespace lockstep {
namespace {

using tokenizer::After;
using Slot = Tokenizer::Pipeline::Slot;

// FileNames starts with this many that each can define a tokenizer, in order of preference.
constexpr int kDefiningFiles = 5;

constexpr char kModelConfig[] = "config.json";
constexpr char kProcessorTemplate[] = "chat_template.json";

tokenizer::ModelBeside ModelIn(const Tokenizer::Files& files) {
  const Json config = tokenizer::ParseNamed(files, kModelConfig);
  return WithContext(kModelConfig, [&] {
    return tokenizer::ModelBeside{config.String("model_type", ""), tokenizer::ClassOfModel(config)};
  });
}

// Transformers' "longest_first": the shorter sequence keeps up to half of the room.
void CutToFit(Tokenizer::Ids& first, Tokenizer::Ids& second, size_t room, bool cuts_left) {
  if (first.size() + second.size() <= room) return;
  Tokenizer::Ids& shorter = first.size() <= second.size() ? first : second;
  Tokenizer::Ids& longer = first.size() <= second.size() ? second : first;
  const auto keep = [&](Tokenizer::Ids& ids, size_t count) {
    if (cuts_left) ids.erase(ids.begin(), ids.end() - static_cast<int64_t>(count));
    ids.resize(count);
  };
  keep(shorter, std::min(shorter.size(), room / 2));
  keep(longer, room - shorter.size());
}

// Transformers' "clean_up_tokenization_spaces". Each rule works on what the last one left.
std::string TidySpaces(std::string text) {
  for (const std::string_view spaced :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"})
    absl::StrReplaceAll({{spaced, absl::StripAsciiWhitespace(spaced)}}, &text);
  return text;
}

// Every character that may be in the middle of one of those rules.
constexpr char kUndecided[] = " 'nvr";

}  // namespace

const std::vector<std::string>& Tokenizer::FileNames() {
  static const auto* const names = new std::vector<std::string>{
      "tokenizer.json",    "vocab.txt",      "spiece.model",          "tokenizer.model",
      "vocab.json",        "merges.txt",     "tokenizer_config.json", "special_tokens_map.json",
      "added_tokens.json", kChatTemplateFile};
  return *names;
}

std::optional<Tokenizer> Tokenizer::Load(
    const std::function<std::optional<std::string>(const std::string&)>& find,
    const TokenizerUse& use) {
  Files files;
  const auto read = [&](const std::string& name) {
    const std::optional<std::string> path = find(name);
    if (path) files[name] = ReadFile(*path);
    return path.has_value();
  };
  const auto rest = FileNames().begin() + kDefiningFiles;
  if (std::none_of(FileNames().begin(), rest, read)) return std::nullopt;
  for (auto name = rest; name != FileNames().end(); ++name) {
    if (*name != "merges.txt") read(*name);
  }
  if (use.reading >= Reading::kStrict) {
    const Json config = tokenizer::ParseNamed(files, "tokenizer_config.json");
    std::string name = config.String("tokenizer_class", "");
    if (read(kModelConfig) && name.empty()) name = ModelIn(files).tokenizer_class;
    // Of the vocabularies in a folder, a class takes its own.
    if (const auto type = tokenizer::ClassNamed(name); type && !files.contains("tokenizer.json"))
      read(tokenizer::VocabularyFile(*type));
    // A model that also reads images may keep its template with its processor. It is saved as
    // usual.
    const bool lacks_template = !files.contains(kChatTemplateFile) && !config.Has("chat_template");
    if (lacks_template && config.Has("processor_class") && read(kProcessorTemplate)) {
      const Json source = tokenizer::ParseNamed(files, kProcessorTemplate)["chat_template"];
      if (source.Is<std::string>()) files[kChatTemplateFile] = source.AsString();
      files.erase(kProcessorTemplate);
    }
  }
  if (files.contains("vocab.json")) read("merges.txt");
  return FromFiles(std::move(files), use);
}

Tokenizer Tokenizer::FromFiles(Files files, const TokenizerUse& use) {
  const tokenizer::ModelBeside model = ModelIn(files);
  files.erase(kModelConfig);
  const auto pipeline = std::make_shared<Pipeline>(std::move(files));
  use.reading == Reading::kFirst ? tokenizer::ReadAsFirstRelease(*pipeline)
                                 : tokenizer::ReadStrictly(model, use, *pipeline);
  Tokenizer result;
  result.pipeline_ = pipeline;
  return result;
}

Tokenizer Tokenizer::Bytes(bool token_types) {
  Json::Object vocabulary;
  for (int byte = 0; byte < 256; ++byte) {
    vocabulary.emplace_back(tokenizer::BytesToAlphabet(std::string(1, static_cast<char>(byte))),
                            byte);
  }
  return FromFiles(
      {{"tokenizer.json", tokenizer::DescribeByteLevel(vocabulary, {}).ToPrettyString()}},
      {.token_types = token_types});
}

Tokenizer::Ids Tokenizer::Encode(std::string_view text, bool continues) const {
  Require(FindInvalidUtf8(text) == std::string_view::npos, "the text is not UTF-8");
  const Pipeline& p = *pipeline_;
  Ids ids;
  p.raw_tokens.Split(text, continues ? After::kMoreText : After::kNothing, ids,
                     [&](std::string_view part, After after) { p.EncodePart(part, after, ids); });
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
  CutToFit(first, other, max_length - markers, pipeline_->cuts_left);
  for (const Slot& slot : slots) {
    const std::span<const int32_t> ids =
        slot.id >= 0 ? std::span(&slot.id, 1)
                     : std::span<const int32_t>(slot.id == Slot::kFirst ? first : other);
    encoding.ids.insert(encoding.ids.end(), ids.begin(), ids.end());
    encoding.type_ids.resize(encoding.ids.size(), slot.type_id);
  }
  return encoding;
}

std::string Tokenizer::Decode(std::span<const int32_t> ids) const { return DecodeAfter({}, ids); }

std::string Tokenizer::DecodeAfter(std::span<const int32_t> prompt,
                                   std::span<const int32_t> generated, bool finished) const {
  tokenizer::Words tokens;
  const auto decode_with = [&](std::span<const int32_t> ids) {
    for (const int32_t id : ids) {
      if (!IsSpecial(id) && !Token(id).empty()) tokens.emplace_back(Token(id));
    }
    return RepairUtf8(absl::StrJoin(pipeline_->decode(tokens), ""));
  };
  const size_t before = decode_with(prompt).size();
  std::string text = decode_with(generated).erase(0, before);
  // A token may end inside a character.
  if (!finished) text = std::string(absl::StripSuffix(text, "\xef\xbf\xbd"));
  if (!pipeline_->tidies_spaces) return text;
  if (!finished) text.erase(text.find_last_not_of(kUndecided) + 1);
  return TidySpaces(std::move(text));
}

int64_t Tokenizer::max_length() const { return pipeline_->max_length; }
const std::vector<std::string>& Tokenizer::notes() const { return pipeline_->notes; }
int64_t Tokenizer::size() const { return pipeline_->NextId(); }

std::string_view Tokenizer::Token(int32_t id) const {
  const std::string_view added = pipeline_->added.Token(id);
  return added.empty() ? pipeline_->vocabulary.Token(id) : added;
}

bool Tokenizer::StartsWord(int32_t id) const {
  return pipeline_->subword_prefix && !Token(id).starts_with(*pipeline_->subword_prefix);
}

bool Tokenizer::IsSpecial(int32_t id) const { return pipeline_->special.contains(id); }
bool Tokenizer::IsAdded(int32_t id) const { return !pipeline_->added.Token(id).empty(); }

std::optional<int32_t> Tokenizer::SpecialId(std::string_view role) const {
  const Json& token = pipeline_->config[role];
  // BERT's folders name no special tokens, and leave them to its tokenizer class.
  if (token.is_null()) return role == "mask_token" ? pipeline_->Find("[MASK]") : std::nullopt;
  return pipeline_->Find(ContentOf(token));
}

std::map<std::string, std::string> Tokenizer::NamedTokens() const {
  std::map<std::string, std::string> tokens;
  const auto add = [&](const Json& members, std::string_view suffix) {
    if (!members.Is<Json::Object>()) return;
    for (const auto& [role, token] : members.AsObject()) {
      if (role.ends_with(suffix) && (token.Is<std::string>() || token.Is<Json::Object>()))
        tokens[role] = ContentOf(token);
    }
  };
  add(pipeline_->config, "_token");
  add(pipeline_->config["extra_special_tokens"], "");
  add(pipeline_->config["model_specific_special_tokens"], "");
  return tokens;
}

Json Tokenizer::Describe() const {
  Json::Array tokens;
  for (const bool normalized : {false, true}) {
    for (const tokenizer::AddedToken& token :
         (normalized ? pipeline_->normalized_tokens : pipeline_->raw_tokens).All()) {
      tokens.emplace_back(Json::Object{{"id", token.id},
                                       {"content", token.content},
                                       {"single_word", token.single_word},
                                       {"lstrip", token.strip_left},
                                       {"rstrip", token.strip_right},
                                       {"normalized", normalized},
                                       {"special", IsSpecial(token.id)}});
    }
  }
  Json description = pipeline_->describe();
  description.Set("added_tokens", std::move(tokens));
  return description;
}

const Tokenizer::Files& Tokenizer::files() const {
  return other_files_ ? *other_files_ : pipeline_->files;
}

Tokenizer Tokenizer::WithChatTemplate(std::string source) const {
  Files changed = files();
  changed[kChatTemplateFile] = std::move(source);  // It wins over tokenizer_config.json.
  Tokenizer result = *this;
  result.other_files_ = std::make_shared<const Files>(std::move(changed));
  return result;
}

}  // namespace lockstep
