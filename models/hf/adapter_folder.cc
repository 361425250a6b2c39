#include "models/hf/adapter_folder.h"

#include <algorithm>
#include <filesystem>

#include "core/status.h"
#include "core/text.h"
#include "io/progress.h"
#include "models/hf/source.h"

namespace lockstep::models {
namespace {

constexpr int kAdapterRecordVersion = 1;
constexpr char kBaseKey[] = "base_model_name_or_path";
constexpr char kBaseAdvice[] = "; give the base's folder or hub name as --base_model_name_or_path";

// Loading settles these anew, so the record does not hold them.
bool FollowsTheBase(std::string_view key) {
  return key == "model_type" || key == "dtype" || key == "torch_dtype" ||
         key == "tie_word_embeddings";
}

AdapterConfig ReadAdapterConfig(ModelFiles& files) {
  const std::string path = files.Get(kAdapterConfigFile);
  Json json = Json::ParseFile(path);
  return WithContext(path, [&] { return AdapterConfig(std::move(json)); });
}

std::string FindAdapterWeights(ModelFiles& files) {
  if (const std::optional<std::string> path = files.Find(kAdapterWeightsFile)) return *path;
  return files.Get(
      kAdapterWeightsFile,
      files.Find("adapter_model.bin")
          ? "; its adapter_model.bin is a pickle, so load that with PEFT and save it again"
          : "");
}

Json ReadAdapterRecord(ModelFiles& files) {
  const std::optional<std::string> path = files.Find(kAdapterRecordFile);
  if (!path) return {};
  Json record = Json::ParseFile(*path);
  WithContext(*path, [&] {
    Require(record.Int("format_version", 0) == kAdapterRecordVersion, ErrorKind::kUnimplemented,
            "its format_version is not ", kAdapterRecordVersion, "; use a newer Lockstep");
    Require(record["config"].Is<Json::Object>() &&
                (record["base_fingerprint"].Is<std::string>() ||
                 (record["base_config"].Is<Json::Object>() && record["base_seed"].Is<int64_t>())),
            "it must have a \"config\", and the base's fingerprint or its config and seed");
  });
  return record;
}

// PEFT writes a folder's name as it was typed, so it is relative to where that run was started.
// That is most often a folder above the adapter.
std::string LocateBase(const std::string& name, const std::string& adapter) {
  if (IsFolder(name) || !IsFolder(adapter)) return name;
  for (auto folder = std::filesystem::canonical(adapter);; folder = folder.parent_path()) {
    if (const std::filesystem::path base = folder / name; IsFile(base / "config.json"))
      return std::filesystem::canonical(base);
    if (!folder.has_relative_path()) return name;
  }
}

}  // namespace

AdapterFolder::AdapterFolder(ModelFiles files, std::string base)
    : files_(std::move(files)),
      config_(ReadAdapterConfig(files_)),
      weights_(FindAdapterWeights(files_)),
      record_(ReadAdapterRecord(files_)),
      base_is_given_(!base.empty()),
      base_{.name = std::move(base), .fingerprint = record_.String("base_fingerprint", "")} {
  if (base_is_given_) return;
  // As in Transformers, a folder that has a whole model too is its own base.
  if (files_.is_folder() && HoldsWholeModel(files_.name())) {
    base_.name = files_.name();
    return;
  }
  if (!record_.is_null() && base_.fingerprint.empty()) {
    base_.seed = record_["base_seed"].AsInt();
    base_.config = record_["base_config"];
    return;
  }
  WithContext(files_.Get(kAdapterConfigFile), [&] {
    const std::string named = config_.json().String(kBaseKey, "");
    Require(!named.empty(), "\"", kBaseKey, "\" is missing", kBaseAdvice);
    const std::string revision = config_.json().String("revision", "main");
    Require(revision == "main", "\"revision\": \"", Shortened(revision), "\" is not supported",
            kBaseAdvice);
    base_.name = record_.is_null() ? LocateBase(named, files_.name()) : named;
    try {
      ModelFiles(base_.name).Get("config.json");
    } catch (const Error& error) {
      Fail(error.kind(), "its base model cannot be opened: ", error.what(), kBaseAdvice);
    }
  });
  if (base_.name != config_.json()[kBaseKey].AsString())
    Note("The adapter's base model is " + base_.name);
}

void AdapterFolder::Configure(const Family& family, Json& config) const {
  if (!record_.is_null()) {
    for (const auto& [key, value] : record_["config"].AsObject()) {
      if (!FollowsTheBase(key)) value.is_null() ? config.Erase(key) : config.Set(key, value);
    }
  }
  if (!config_.head()) return;
  const auto architecture = std::ranges::find(family.architectures, *config_.head(),
                                              &std::pair<Head, std::string>::first);
  Require(architecture != family.architectures.end(), "a ", family.type,
          " model has no head for the \"task_type\" ", config_.json()["task_type"].ToString());
  config.Set("architectures", Json::Array{architecture->second});
  // PEFT stores no labels, so only the classifier tells how many there are.
  for (const char* name : {"classifier.weight", "classifier.out_proj.weight", "score.weight"}) {
    const std::string classifier = absl::StrCat(kAdapterKeyPrefix, name);
    if (!weights_.Has(classifier)) continue;
    const Extents& shape = weights_.EntryOf(classifier).extents;
    if (shape.empty() || shape[0] == Config(config).Labels()) return;
    for (const char* key : {"id2label", "label2id", "problem_type"}) config.Erase(key);
    config.Set("num_labels", shape[0]);
  }
}

void AdapterFolder::CheckBase(const std::string& fingerprint) const {
  if (record_.is_null() || fingerprint == base_.fingerprint) return;
  const std::string fact =
      absl::StrCat("the adapter ", files_.name(),
                   " was trained on other weights than those now in ", base_.name);
  Require(base_is_given_, ErrorKind::kFailedPrecondition, fact,
          "; give the right base as --base_model_name_or_path, or this one to use it anyway");
  Note("Warning: " + fact);
}

std::string BaseOfAdapter(const std::string& folder) {
  if (!IsFolder(folder)) return "";
  return CatchErrors([&] {
           const std::string named =
               Json::ParseFile(JoinPath(folder, kAdapterConfigFile)).String(kBaseKey, "");
           return named.empty() ? named : LocateBase(named, folder);
         })
      .value_or("");
}

std::string AdapterConfigText(const LoadedAdapter& adapter) {
  Json config = adapter.config;
  config.Set(kBaseKey, adapter.base.name.empty() ? Json() : Json(adapter.base.name));
  return config.ToPrettyString();
}

// A config.json in the folder would have Transformers look there for the base's weights, and PEFT
// warns of keys that it does not know in its own file. Hence a third file.
std::string AdapterRecordText(const LoadedAdapter& adapter, const Json& config) {
  const AdapterBase& base = adapter.base;
  Json changes = Json::Object();
  for (const Json* side : {&config, &base.config}) {
    for (const auto& [key, value] : side->AsObject()) {
      if (!FollowsTheBase(key) && config[key] != base.config[key]) changes.Set(key, config[key]);
    }
  }
  Json record = Json::Object{{"format_version", kAdapterRecordVersion}, {"config", changes}};
  if (base.name.empty()) {
    record.Set("base_seed", base.seed);
    record.Set("base_config", base.config);
  } else {
    record.Set("base_fingerprint", base.fingerprint);
  }
  return record.ToPrettyString();
}

}  // namespace lockstep::models
