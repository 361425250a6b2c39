#include "data/tokenizer/folder/configured_tokens.h"

#include <algorithm>
#include <map>

#include "absl/strings/match.h"

namespace lockstep::tokenizer {
namespace {

constexpr char kNumbered[] = "added_tokens_decoder";
constexpr char kExtra[] = "extra_special_tokens";
constexpr char kAdditional[] = "additional_special_tokens";  // The older name of that list.

// In the order in which they get new ids.
constexpr std::string_view kRoles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};

// As an object with "content", "special" and "normalized".
Json Described(const Json& token, bool special_by_default) {
  Json described = token.Is<std::string>() ? Json(Json::Object{{"content", token}}) : token;
  const bool special = described.Bool("special", special_by_default || token.Is<std::string>());
  described.Set("special", special);
  described.Set("normalized", described.Bool("normalized", !special));
  return described;
}

// The tokens that have a role, such as "pad_token", or one of the model's own.
Json::Array NamedTokens(const Json& config) {
  Json::Array tokens;
  for (const std::string_view role : kRoles) {
    if (!config[role].is_null()) tokens.push_back(config[role]);
  }
  for (const auto& [key, value] : config.AsObject()) {
    if (key.ends_with("_token") && std::ranges::count(kRoles, key) == 0 &&
        (value.Is<std::string>() || value.Is<Json::Object>()))
      tokens.push_back(value);
  }
  for (const char* key : {kExtra, "model_specific_special_tokens"}) {
    if (!config[key].Is<Json::Object>()) continue;
    for (const auto& [role, token] : config[key].AsObject()) tokens.push_back(token);
  }
  return tokens;
}

// The special tokens that have no role. Only one list counts.
Json::Array ExtraTokens(Class type, const Json& config, const Json& description) {
  if (config[kExtra].Is<Json::Array>()) return config[kExtra].AsArray();
  const Json& listed =
      description.Has(kAdditional) ? description[kAdditional] : config[kAdditional];
  Json::Array tokens = listed.is_null() ? Json::Array() : listed.AsArray();
  if (type == Class::kT5 && !absl::StrContains(listed.ToString(), "<extra_id_"))
    std::ranges::copy(Sentinels(config), std::back_inserter(tokens));
  return tokens;
}

// The tokens whose ids the files give.
std::map<int32_t, Json> NumberedTokens(const Json& in_file, const Tokenizer::Pipeline& pipeline) {
  const Json& config = pipeline.config;
  std::map<int32_t, Json> tokens;
  if (config.Has(kNumbered)) {
    for (const auto& [id, token] : config[kNumbered].AsObject())
      tokens[IdOf(Json::Parse(id))] = Described(token, false);
    return tokens;
  }
  absl::flat_hash_set<std::string> special;
  for (const Json& token : NamedTokens(config)) special.insert(ContentOf(token));
  if (config[kExtra].Is<Json::Array>()) {
    for (const Json& token : config[kExtra].AsArray()) special.insert(ContentOf(token));
  }
  const Json listed = ParseNamed(pipeline.files, "added_tokens.json");
  for (const auto& [content, id] : listed.AsObject())
    tokens[IdOf(id)] = Described(Json::Object{{"content", content}}, special.contains(content));
  for (const Json& token : in_file.AsArray()) tokens[IdOf(token["id"])] = Described(token, false);
  return tokens;
}

}  // namespace

Words Sentinels(const Json& config) {
  const int64_t count = config.Int("extra_ids", 100);
  Require(count >= 0 && count <= 1 << 16, "\"extra_ids\" is out of range");
  Words sentinels;
  for (int64_t i = 0; i < count; ++i) sentinels.push_back(absl::StrCat("<extra_id_", i, ">"));
  return sentinels;
}

void SettleSpecialTokens(Class type, Tokenizer::Pipeline& pipeline) {
  Json& config = pipeline.config;
  const bool has_extra = !config[kExtra].is_null() && config[kExtra] != Json(Json::Array()) &&
                         config[kExtra] != Json(Json::Object());
  if (config.Has(kAdditional) && !has_extra) {
    config.Set(kExtra, config[kAdditional]);
    config.Erase(kAdditional);
  }
  // The two small files are older than this key, and count only without it.
  const Json older = config.Has(kNumbered) ? Json::Object()
                                           : ParseNamed(pipeline.files, "special_tokens_map.json");
  for (auto [key, value] : older.AsObject()) {
    if (key == kExtra && value.Is<Json::Array>() && config[key].Is<Json::Array>()) {
      Json joined = config[key];
      for (const Json& token : value.AsArray()) joined.Append(Described(token, true));
      value = std::move(joined);
    } else if (key != kExtra && value.Is<Json::Object>()) {
      value.Set("special", true);
    }
    config.Set(key, std::move(value));
  }
  for (const auto& [role, token] : DefaultTokens(type)) {
    if (!config.Has(role)) config.Set(role, token);
  }
}

void AddConfiguredTokens(Class type, const Json& description, Tokenizer::Pipeline& pipeline) {
  Json::Array tokens;
  absl::flat_hash_map<std::string, size_t> places;
  const auto add = [&](const Json& token, bool replaces) -> Json& {
    const auto [place, is_new] = places.try_emplace(ContentOf(token), tokens.size());
    if (is_new) tokens.emplace_back();
    if (is_new || replaces) tokens[place->second] = Described(token, false);
    return tokens[place->second];
  };
  const Json in_file =
      description["added_tokens"].is_null() ? Json::Array() : description["added_tokens"];
  if (type == Class::kGeneric) {
    for (const Json& token : in_file.AsArray()) add(token, true);
  }
  const size_t as_they_stand = tokens.size();
  for (const auto& [id, token] : NumberedTokens(in_file, pipeline)) add(token, true);
  for (const Json& token : NamedTokens(pipeline.config)) {
    Json& added = add(token, false);
    if (places.at(ContentOf(token)) >= as_they_stand) added.Set("special", true);
  }
  for (const Json& token : ExtraTokens(type, pipeline.config, description)) add(token, false);
  // Qwen2's class adds them all once more, by their text alone, which resets their options.
  if (type == Class::kQwen2) {
    for (const Json::Array& list :
         {NamedTokens(pipeline.config), ExtraTokens(type, pipeline.config, description)}) {
      for (const Json& token : list) add(ContentOf(token), true);
    }
  }

  // The files' ids give only the order: a token keeps its id in the vocabulary, or takes the next.
  const bool matches_special = !pipeline.config.Bool("split_special_tokens", false);
  for (const Json& token : tokens) {
    if (ContentOf(token).empty()) continue;
    const int32_t id = pipeline.Find(ContentOf(token)).value_or(pipeline.NextId());
    pipeline.AddToken(token, id, false, matches_special);
  }
  // A token that is found in normalized text decodes to that form, which may begin with a space.
  for (const Json& token : tokens) {
    if (ContentOf(token).empty() || token.Bool("special", false) ||
        !token.Bool("normalized", false))
      continue;
    const std::string normalized = pipeline.normalize(ContentOf(token), After::kNothing);
    if (!normalized.empty() && !pipeline.Find(normalized))
      pipeline.added.Add(normalized, pipeline.Find(ContentOf(token)).value());
  }
}

}  // namespace lockstep::tokenizer
