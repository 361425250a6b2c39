#include "trainer/setup/chat_files.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "core/text.h"
#include "io/hub/hub.h"

namespace lockstep::trainer {
namespace {

// TRL would add the tokens to the model, with rows that it has yet to learn.
void RequireTokensOf(const Tokenizer& other, const std::string& source, const Tokenizer& own) {
  for (int32_t id = 0; id < other.size(); ++id) {
    if (!other.IsSpecial(id) || !absl::StrContains(source, other.Token(id))) continue;
    Require(own.Encode(other.Token(id)).size() == 1, "the template writes the special token ",
            Shortened(other.Token(id)),
            ", which this model's tokenizer lacks; choose a template for this model, such as one "
            "that ends each turn with {{ eos_token }}");
  }
}

std::string TemplateAt(const std::string& path, const Tokenizer& own) {
  if (IsFile(path) && !path.ends_with(".json")) return ReadFile(path);
  Require(!path.ends_with(".jinja") && !path.ends_with(".j2"), ErrorKind::kNotFound,
          "there is no such file");
  Require(!IsFile(path), "give a Jinja file, or the folder that this file is in");
  ModelFiles files(path);
  const std::optional<Tokenizer> other =
      Tokenizer::Load(std::bind_front(&ModelFiles::Find, &files));
  if (!other) return ReadFile(files.Get(Tokenizer::kChatTemplateFile));
  const std::optional<std::string> source = ChatTemplate::SourceOf(*other);
  Require(source.has_value(), "its tokenizer has no chat template");
  RequireTokensOf(*other, *source, own);
  return *source;
}

Json::Array AsList(const Json& ids) {
  if (ids.is_null()) return {};
  return ids.Is<Json::Array>() ? ids.AsArray() : Json::Array{ids};
}

}  // namespace

std::optional<Tokenizer> WithGivenChatTemplate(std::optional<Tokenizer> tokenizer,
                                               const std::string& path) {
  if (path.empty()) return tokenizer;
  return WithContext("--chat_template_path=" + path, [&] {
    Require(tokenizer.has_value(), "the model has no tokenizer; give --tokenizer_name");
    Tokenizer changed = tokenizer->WithChatTemplate(TemplateAt(path, *tokenizer));
    ChatTemplate::Of(changed);  // It is saved with the model, so it must be sound even if unused.
    return changed;
  });
}

void StopGenerationAt(const Json::Array& ends, models::LoadedModel& loaded) {
  constexpr char kKey[] = "eos_token_id";
  Json& generation = loaded.generation_config;
  // Transformers reads config.json only if there is no generation_config.json.
  const Json::Array before = AsList((generation.is_null() ? loaded.config : generation)[kKey]);
  Json::Array after = before.empty() ? AsList(loaded.config[kKey]) : before;
  const auto lacks = [](const Json::Array& ids, const Json& id) {
    return std::ranges::count(ids, id) == 0;
  };
  if (std::ranges::none_of(ends, std::bind_front(lacks, before))) return;
  for (const Json& end : ends) {
    if (lacks(after, end)) after.push_back(end);
  }
  if (generation.is_null()) {
    for (const char* key : {"bos_token_id", "pad_token_id"}) {
      if (!loaded.config[key].is_null()) generation.Set(key, loaded.config[key]);
    }
  }
  generation.Set(kKey, std::move(after));
}

}  // namespace lockstep::trainer
