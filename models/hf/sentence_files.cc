#include "models/hf/sentence_files.h"

#include "absl/strings/strip.h"
#include "core/text.h"
#include "io/file.h"
#include "models/heads/pooling.h"

namespace lockstep::models {
namespace {

constexpr char kEncoderSettingsFile[] = "sentence_bert_config.json";
constexpr char kUsageFile[] = "config_sentence_transformers.json";
constexpr char kPoolingFolder[] = "1_Pooling";
constexpr const char* kUsageKeys[] = {"prompts", "similarity_fn_name"};

// Calls read(contents), if there is such a file.
void ReadIfThere(ModelFiles& files, const std::string& name,
                 const std::function<void(const Json&)>& read) {
  const std::optional<std::string> path = files.Find(name);
  if (!path) return;
  const Json contents = Json::ParseFile(*path);
  WithContext(*path, [&] { read(contents); });
}

// Older files have a flag for each way of pooling.
std::string PoolingIn(const Json& config) {
  Json::Array modes;
  for (const auto& [key, value] : config.AsObject()) {
    std::string_view mode = key;
    if (!absl::ConsumePrefix(&mode, "pooling_mode_") || !value.AsBool()) continue;
    modes.emplace_back(mode == "cls_token" ? "cls" : mode == "mean_tokens" ? "mean" : mode);
  }
  if (const Json& named = config["pooling_mode"]; !named.is_null())
    modes = named.Is<Json::Array>() ? named.AsArray() : Json::Array{named};
  if (modes.empty()) return "mean";
  Require(modes.size() == 1 && (modes[0] == Json("mean") || modes[0] == Json("cls")),
          ErrorKind::kUnimplemented, "the pooling ", Shortened(Json(modes).ToString()),
          " is not supported; Lockstep has mean and cls");
  return modes[0].AsString();
}

// Returns the folder of the pooling's settings.
std::string ReadModules(const Json::Array& modules, Json& settings) {
  constexpr std::string_view kOrder[] = {".Transformer", ".Pooling", ".Normalize"};
  for (size_t i = 0; i < modules.size(); ++i) {
    const std::string type = modules[i].String("type", "");
    Require(i < std::size(kOrder) && type.starts_with("sentence_transformers.") &&
                type.ends_with(kOrder[i]),
            ErrorKind::kUnimplemented, "the module '", Shortened(type),
            "' is not supported; Lockstep has a Transformer, then Pooling, then Normalize or not");
  }
  Require(modules.size() >= 2 && modules[0].String("path", "").empty(),
          "it must list a Transformer in this folder, and then Pooling");
  settings.Set("normalize", modules.size() == 3);
  return modules[1].String("path", "");
}

}  // namespace

std::vector<std::string> SentenceFileNames() {
  return {kModulesFile, kEncoderSettingsFile, kUsageFile, kPoolingFolder};
}

Json ReadSentenceFiles(ModelFiles& files) {
  Json settings;
  std::string pooling;
  ReadIfThere(files, kModulesFile,
              [&](const Json& modules) { pooling = ReadModules(modules.AsArray(), settings); });
  if (settings.is_null()) return settings;
  const std::string name = pooling + "/config.json";
  files.Get(name);
  ReadIfThere(files, name, [&](const Json& config) { settings.Set("pooling", PoolingIn(config)); });
  ReadIfThere(files, kEncoderSettingsFile, [&](const Json& config) {
    Config(config).Only("do_lower_case", false);
    Config(config).Only("transformer_task", "feature-extraction");
    if (!config["max_seq_length"].is_null())
      settings.Set("max_seq_length", Config(config).Size("max_seq_length", 0));
  });
  ReadIfThere(files, kUsageFile, [&](const Json& config) {
    Config(config).Only("default_prompt_name", {});
    for (const char* key : kUsageKeys) {
      if (!config[key].is_null()) settings.Set(key, config[key]);
    }
  });
  return settings;
}

// In the form that old and new releases of sentence-transformers read.
void WriteSentenceFiles(const std::string& folder, const Json& config) {
  const Json& settings = config[kEmbeddingKey];
  if (settings.is_null()) return;
  const auto write = [&](const std::string& name, const Json& contents) {
    WriteFile(JoinPath(folder, name), contents.ToPrettyString());
  };
  Json::Array modules;
  const auto add_module = [&](const char* path, const char* type) {
    modules.emplace_back(
        Json::Object{{"idx", modules.size()},
                     {"name", absl::StrCat(modules.size())},
                     {"path", path},
                     {"type", absl::StrCat("sentence_transformers.models.", type)}});
  };
  add_module("", "Transformer");
  add_module(kPoolingFolder, "Pooling");
  if (settings.Bool("normalize", false)) add_module("2_Normalize", "Normalize");
  write(kModulesFile, modules);

  const bool first = settings.String("pooling", "") == "cls";
  MakeFolders(JoinPath(folder, kPoolingFolder));
  write(
      JoinPath(kPoolingFolder, "config.json"),
      Json::Object{{"word_embedding_dimension", config.Int("hidden_size", config.Int("dim", 768))},
                   {"pooling_mode_cls_token", first},
                   {"pooling_mode_mean_tokens", !first}});
  write(kEncoderSettingsFile,
        Json::Object{{"max_seq_length", settings["max_seq_length"]}, {"do_lower_case", false}});
  Json usage = Json::Object();
  for (const char* key : kUsageKeys) {
    if (settings.Has(key)) usage.Set(key, settings[key]);
  }
  write(kUsageFile, usage);
}

}  // namespace lockstep::models
