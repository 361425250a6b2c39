#include "models/hf/source.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "distributed/host.h"
#include "io/progress.h"
#include "models/heads/pooling.h"
#include "models/hf/adapt.h"
#include "models/hf/sentence_files.h"
#include "ops/state/parameter.h"

namespace lockstep::models {
namespace {

constexpr char kConfigFile[] = "config.json";
constexpr char kGenerationFile[] = "generation_config.json";

// Masks and tables that older releases of Transformers saved beside the weights.
bool IsBuffer(std::string_view name) {
  return std::ranges::any_of(
      std::array{".attn.bias", ".attn.masked_bias", ".position_ids", ".inv_freq"},
      [&](const char* end) { return name.ends_with(end); });
}

std::optional<Tokenizer> TokenizerOf(ModelFiles& files, const TokenizerUse& use) {
  std::optional<Tokenizer> tokenizer = WithContext(files.name(), [&] {
    return Tokenizer::Load(std::bind_front(&ModelFiles::Find, &files), use);
  });
  if (tokenizer) {
    for (const std::string& note : tokenizer->notes()) Note(absl::StrCat(files.name(), ": ", note));
  }
  return tokenizer;
}

std::string Listed(const std::vector<std::string>& names) {
  constexpr int64_t kShown = 8;
  if (names.size() <= kShown) return absl::StrJoin(names, ", ");
  return absl::StrCat(absl::StrJoin(names.begin(), names.begin() + kShown, ", "), " and ",
                      names.size() - kShown, " more");
}

}  // namespace

ModelSource::ModelSource(const std::string& name, bool weights, std::optional<Family> own,
                         Reading reading, const std::string& base)
    : has_weights_(weights), reading_(reading) {
  if (name.empty()) {
    config_path_ = "the default configuration";
    config_ = Json::Object();
  } else if (!weights && (IsFile(name) || name.ends_with(".json"))) {
    config_path_ = name;
    config_ = Json::ParseFile(name);
  } else {
    OpenFiles(name, base);
  }
  Require(base.empty() || adapter_, "a base model is given, and ",
          name.empty() ? "the model" : name, " is not an adapter");
  WithContext(config_path_, [&] {
    family_ = own ? *std::move(own) : BuiltInFamily(config_.String("model_type", ""));
    const std::string type = config_.String("model_type", family_.type);
    Require(type == family_.type, "\"model_type\" is '", type, "', and this trainer's is '",
            family_.type, "'");
    config_.Set("model_type", type);
    Config(config_).Only("quantization_config", {});
    if (family_.screen && reading >= Reading::kStrict) family_.screen(config_);
    if (family_.screen && config_["auto_map"].Is<Json::Object>()) {
      Note(absl::StrCat(config_path_,
                        ": the code that \"auto_map\" names is not run, so this is a plain ", type,
                        " model"));
    }
    if (family_.normalize) family_.normalize(config_);
    limits_ = family_.limits(Config(config_));
  });
  base_config_ = config_;
  if (!adapter_) return;
  WithContext(name, [&] {
    adapter_->Configure(family_, config_);
    limits_ = family_.limits(Config(config_));
  });
}

void ModelSource::OpenFiles(const std::string& name, const std::string& base) {
  files_.emplace(name);
  if (has_weights_ && reading_ >= Reading::kStrict && files_->Find(kAdapterConfigFile)) {
    adapter_.emplace(*std::exchange(files_, std::nullopt), base);
    if (adapter_->base().name.empty()) {
      config_path_ = adapter_->files().Get(kAdapterRecordFile);
      config_ = adapter_->base().config;
      return;
    }
    files_.emplace(adapter_->base().name);
  }
  // An older PaddleNLP folder has its configuration under another name too.
  if (files_->is_folder() && !files_->Find(kConfigFile)) RefuseUnconverted(*files_);
  config_path_ = files_->Get(kConfigFile);
  config_ = Json::ParseFile(config_path_);
}

void ModelSource::AddLora(nn::LoraOptions options) {
  Require(!adapter_, "the model already has a LoRA adapter");
  lora_ = std::move(options);
}

bool ModelSource::HasHead(Head head) const {
  return std::ranges::count(family_.architectures, head, &std::pair<Head, std::string>::first) != 0;
}

std::optional<Head> ModelSource::DefaultHead() {
  const Architectures& all = family_.architectures;
  const bool is_decoder = all[0].first == Head::kCausalLm;
  // The first release's decoders had no other head.
  if (all.size() == 1 || (is_decoder && reading_ < Reading::kStrict)) return all[0].first;
  for (const auto& [head, architecture] : all) {
    if (config_["architectures"] != Json::Array{architecture}) continue;
    // That class is also a base model's.
    if (head != Head::kEmbedding || config_.Has(kEmbeddingKey) ||
        (files_ && files_->Find(kModulesFile)))
      return head;
  }
  return is_decoder ? std::optional(Head::kCausalLm) : std::nullopt;
}

Json ModelSource::ConfigFor(Head head) {
  Json config = config_;
  if (head != Head::kEmbedding) {
    config.Erase(kEmbeddingKey);
    return config;
  }
  Json settings = adapter_ ? ReadSentenceFiles(adapter_->files()) : Json();
  // An adapter's record of the settings is newer than its base's files.
  if (settings.is_null() && files_ && config[kEmbeddingKey] == base_config_[kEmbeddingKey])
    settings = ReadSentenceFiles(*files_);
  if (settings.is_null()) settings = config[kEmbeddingKey];
  const std::string pooling = settings.String("pooling", "mean");
  Require(pooling == "mean" || pooling == "cls", config_path_, ": \"pooling\" must be mean or cls");
  settings.Set("pooling", pooling);
  config.Set(kEmbeddingKey, std::move(settings));
  return config;
}

std::optional<Tokenizer> ModelSource::LoadTokenizer(const std::string& name) {
  const TokenizerUse use{reading_, limits_.token_types > 1, family_.type};
  if (!name.empty()) return models::LoadTokenizer(name, use);
  if (adapter_) {
    if (std::optional<Tokenizer> own = TokenizerOf(adapter_->files(), use)) return own;
  }
  return files_ ? TokenizerOf(*files_, use) : std::nullopt;
}

void ModelSource::LeaveWeightsOnHub() {
  if (files_ && !files_->is_folder() && !WeightsAreOnDisk(*files_)) has_weights_ = false;
}

std::optional<std::string> ModelSource::NameInFiles(const WeightFiles& weights,
                                                    const std::string& name) const {
  std::vector<std::string> candidates =
      family_.aliases ? family_.aliases(name) : std::vector<std::string>();
  if (std::ranges::count(candidates, name) == 0) candidates.insert(candidates.begin(), name);
  for (const std::string& candidate : candidates) {
    const std::string bare(absl::StripPrefix(candidate, family_.base_prefix));
    for (const std::string& stored : {candidate, bare, family_.base_prefix + candidate}) {
      if (weights.Has(stored)) return stored;
    }
  }
  return std::nullopt;
}

// Transformers would give an encoder or a decoder its own table, where the files' copies differ.
void ModelSource::CheckOneTokenTable(const WeightFiles& weights) const {
  const std::optional<std::string> table = NameInFiles(weights, family_.token_table);
  if (!table || !family_.aliases) return;
  for (const std::string& copy : family_.aliases(family_.token_table)) {
    Require(copy == *table || !weights.Has(copy) || weights.SameValues(*table, copy),
            files_->name(), ": the weight '", copy, "' differs from '", *table,
            "', and a second token table is not supported");
  }
}

// If `tied`, the files' token table and output layer are one, even where an adapter unties them.
void ModelSource::LoadWeights(const WeightFiles& weights, bool tied, LoadedModel& loaded) const {
  std::set<std::string> known = {family_.output_layer};
  for (const Tensor& parameter : loaded.model->Parameters()) {
    std::optional<std::string> name = NameInFiles(weights, parameter.name());
    const std::optional<FilePiece>& piece = ParameterOf(parameter).piece;
    if (const auto stacked = piece && !name ? NameInFiles(weights, piece->name) : std::nullopt) {
      known.insert(*stacked);
      weights.LoadPiece(*stacked, piece.value(), parameter);
      continue;
    }
    // A file may keep either of a tied pair.
    if (!name && tied && parameter.name() == family_.token_table)
      name = NameInFiles(weights, family_.output_layer);
    if (!name && tied && parameter.name() == family_.output_layer)
      name = NameInFiles(weights, family_.token_table);
    if (name) known.insert(*name);
    if (family_.aliases)
      std::ranges::copy(family_.aliases(parameter.name()), std::inserter(known, known.end()));
    if (family_.is_head && family_.is_head(parameter.name()) &&
        (!name || weights.ShapeOf(*name) != parameter.shape())) {
      loaded.fresh.push_back(parameter.name());
    } else if (name) {
      weights.Load(*name, parameter);
    } else {
      Fail(config_path_, " calls for the weight '", PlaceInFile(parameter).name,
           "', and the model's files lack it",
           parameter.name() == family_.output_layer
               ? "; to use the token table in its place, set \"tie_word_embeddings\" to true"
               : "");
    }
  }
  for (const std::string& name : weights.Names()) {
    if (!known.contains(name) && !IsBuffer(name)) loaded.unused.push_back(name);
  }
}

void ModelSource::Adapt(Head head, uint64_t seed, LoadedModel& loaded) {
  adapter_ ? AddStoredAdapter(*adapter_, family_, head, loaded)
           : AddNewAdapter(*lora_, family_, head, loaded);
  AdapterBase& base = loaded.adapter->base;
  base = {.fingerprint = loaded.fingerprint, .seed = seed, .config = base_config_};
  if (!has_weights_ || !files_) return;
  // Absolute, so that the adapter loads from any working folder.
  base.name =
      files_->is_folder() ? std::filesystem::canonical(files_->name()).string() : files_->name();
}

LoadedModel ModelSource::Build(Head head, Json config, uint64_t seed) {
  const auto architecture =
      std::ranges::find(family_.architectures, head, &std::pair<Head, std::string>::first);
  Require(architecture != family_.architectures.end(), "a ", family_.type,
          " model has no head for this task");
  LoadedModel loaded{.config = std::move(config)};
  std::optional<WeightFiles> weights;
  if (has_weights_ && files_) {
    weights.emplace(*files_);
    loaded.fingerprint = weights->Fingerprint();
    if (adapter_) adapter_->CheckBase(loaded.fingerprint);
    if (reading_ >= Reading::kStrict) CheckOneTokenTable(*weights);
    // As in Transformers, an output layer that differs from the table is kept, whatever the config
    // says.
    const auto table = NameInFiles(*weights, family_.token_table);
    if (table && weights->Has(family_.output_layer) &&
        !weights->SameValues(*table, family_.output_layer)) {
      loaded.config.Set("tie_word_embeddings", false);
    }
  }
  const bool tied = family_.token_table.empty() || loaded.config.Bool("tie_word_embeddings", true);
  if ((adapter_ || lora_) && AdapterUnties(adapter_ ? adapter_->config() : AdapterConfig(*lora_),
                                           family_, head, loaded.config))
    loaded.config.Set("tie_word_embeddings", false);
  if (adapter_ && !files_) seed = adapter_->base().seed;
  loaded.model = WithContext(
      config_path_, [&] { return family_.make(nn::Root(seed), Config(loaded.config), head); });
  if (weights) LoadWeights(*weights, tied, loaded);
  if (head == Head::kCausalLm || head == Head::kSeq2Seq) {
    auto path = adapter_ ? adapter_->files().Find(kGenerationFile) : std::nullopt;
    if (!path && files_) path = files_->Find(kGenerationFile);
    if (path) loaded.generation_config = Json::ParseFile(*path);
  }
  loaded.config.Set("architectures", Json::Array{architecture->second});
  // Transformers would load the weights in whatever dtype the config names.
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (loaded.config.Has(key)) loaded.config.Set(key, "float32");
  }
  if (adapter_ || lora_) Adapt(head, seed, loaded);
  return loaded;
}

void NoteUnmatchedWeights(const LoadedModel& loaded, bool with_fresh) {
  if (!loaded.unused.empty()) Note("Not used from the model's files: " + Listed(loaded.unused));
  if (!loaded.fresh.empty() && with_fresh)
    Note("Newly initialized, and in need of training: " + Listed(loaded.fresh));
}

Tokenizer LoadTokenizer(const std::string& name, const TokenizerUse& use) {
  if (name == "bytes") return Tokenizer::Bytes(use.token_types);
  if (IsFile(name) && name.ends_with(".json")) {
    return WithContext(
        name, [&] { return Tokenizer::FromFiles({{"tokenizer.json", ReadFile(name)}}, use); });
  }
  ModelFiles files(name);
  std::optional<Tokenizer> tokenizer = TokenizerOf(files, use);
  if (!tokenizer) Fail(name, " has no tokenizer files", files.WhyUnknown());
  return *std::move(tokenizer);
}

bool HoldsModel(const std::string& folder) {
  return HoldsWholeModel(folder) || IsFile(JoinPath(folder, kAdapterWeightsFile));
}

bool HoldsWholeModel(const std::string& folder) {
  return std::ranges::any_of(ListFolder(folder), [](const std::string& name) {
    return name == kWeightsFile || name == kWeightsIndexFile || name.starts_with("pytorch_model") ||
           name.ends_with(".pdparams");
  });
}

Tokenizer::Files FilesBesideWeights(const LoadedModel& loaded,
                                    const std::optional<Tokenizer>& tokenizer) {
  Tokenizer::Files files = tokenizer ? tokenizer->files() : Tokenizer::Files();
  if (loaded.adapter) {
    files[kAdapterConfigFile] = AdapterConfigText(*loaded.adapter);
    files[kAdapterRecordFile] = AdapterRecordText(*loaded.adapter, loaded.config);
  } else {
    files[kConfigFile] = loaded.config.ToPrettyString();
  }
  if (!loaded.generation_config.is_null())
    files[kGenerationFile] = loaded.generation_config.ToPrettyString();
  return files;
}

void SaveModel(const std::string& folder, const LoadedModel& loaded,
               const std::optional<Tokenizer>& tokenizer) {
  if (!distributed::IsRankZero()) return HelpSaveTensors(loaded.SavedWeights());
  MakeFolders(folder);
  SaveTensors(JoinPath(folder, loaded.adapter ? kAdapterWeightsFile : kWeightsFile),
              loaded.SavedWeights(), Saved::kGathered, loaded.adapter ? kAdapterKeyPrefix : "");
  for (const auto& [name, contents] : FilesBesideWeights(loaded, tokenizer))
    WriteFile(JoinPath(folder, name), contents);
}

}  // namespace lockstep::models
