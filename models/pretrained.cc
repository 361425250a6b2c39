#include "models/pretrained.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "distributed/host.h"
#include "models/ernie/ernie.h"
#include "models/gpt2/gpt2.h"
#include "models/llama/llama.h"
#include "models/t5/t5.h"

namespace lockstep::models {
namespace {

constexpr char kConfigFile[] = "config.json";
constexpr char kGenerationFile[] = "generation_config.json";

Family FamilyOf(const Json& config) {
  const std::string type = config.String("model_type", "");
  std::vector<std::string> known;
  for (Family& family :
       std::vector{BertFamily(), ErnieFamily(), Gpt2Family(), LlamaFamily(), T5Family()}) {
    if (family.type == type) return std::move(family);
    known.push_back(family.type);
  }
  Fail("\"model_type\" is ", type.empty() ? "missing" : "'" + type + "'", "; Lockstep has ",
       absl::StrJoin(known, ", "), ", and any other needs its own trainer");
}

// Masks and tables that older releases of Transformers saved beside the weights.
bool IsBuffer(std::string_view name) {
  return std::ranges::any_of(
      std::array{".attn.bias", ".attn.masked_bias", ".position_ids", ".inv_freq"},
      [&](const char* end) { return name.ends_with(end); });
}

std::optional<Tokenizer> TokenizerOf(ModelFiles& files) {
  return WithContext(files.name(),
                     [&] { return Tokenizer::Load(std::bind_front(&ModelFiles::Find, &files)); });
}

}  // namespace

ModelSource::ModelSource(const std::string& name, bool weights, std::optional<Family> own)
    : has_weights_(weights) {
  if (name.empty()) {
    config_path_ = "the default configuration";
  } else if (!weights && (IsFile(name) || name.ends_with(".json"))) {
    config_path_ = name;
  } else {
    files_.emplace(name);
    // An older PaddleNLP folder has its configuration under another name too.
    if (IsFolder(name) && !files_->Find(kConfigFile)) RefuseUnconverted(*files_);
    config_path_ = files_->Get(kConfigFile);
  }
  config_ = name.empty() ? Json::Object() : Json::ParseFile(config_path_);
  WithContext(config_path_, [&] {
    family_ = own ? *std::move(own) : FamilyOf(config_);
    const std::string type = config_.String("model_type", family_.type);
    Require(type == family_.type, "\"model_type\" is '", type, "', and this trainer's is '",
            family_.type, "'");
    config_.Set("model_type", type);
    Config(config_).Only("quantization_config", {});
    if (family_.normalize) family_.normalize(config_);
    limits_ = family_.limits(Config(config_));
  });
}

bool ModelSource::HasHead(Head head) const {
  return std::ranges::count(family_.architectures, head, &std::pair<Head, std::string>::first) != 0;
}

std::optional<Head> ModelSource::DefaultHead() const {
  for (const auto& [head, architecture] : family_.architectures) {
    if (family_.architectures.size() == 1 || config_["architectures"] == Json::Array{architecture})
      return head;
  }
  return std::nullopt;
}

std::optional<Tokenizer> ModelSource::LoadTokenizer() {
  return files_ ? TokenizerOf(*files_) : std::nullopt;
}

std::optional<std::string> ModelSource::NameInFiles(const WeightFiles& weights,
                                                    const std::string& name) const {
  std::vector<std::string> candidates =
      family_.aliases ? family_.aliases(name) : std::vector<std::string>();
  candidates.insert(candidates.begin(), name);
  for (const std::string& candidate : candidates) {
    if (weights.Has(candidate)) return candidate;
    if (std::string bare(absl::StripPrefix(candidate, family_.base_prefix)); weights.Has(bare))
      return bare;
  }
  return std::nullopt;
}

void ModelSource::LoadWeights(const WeightFiles& weights, LoadedModel& loaded) const {
  std::set<std::string> known = {family_.output_layer};
  for (const Tensor& parameter : loaded.model->Parameters()) {
    std::optional<std::string> name = NameInFiles(weights, parameter.name());
    if (!name && parameter.name() == family_.token_table &&
        loaded.config.Bool("tie_word_embeddings", true)) {
      name = NameInFiles(weights, family_.output_layer);  // A file may keep either of a tied pair.
    }
    if (name) known.insert(*name);
    if (family_.aliases)
      std::ranges::copy(family_.aliases(parameter.name()), std::inserter(known, known.end()));
    if (family_.is_head && family_.is_head(parameter.name()) &&
        (!name || weights.ShapeOf(*name) != parameter.shape())) {
      loaded.fresh.push_back(parameter.name());
    } else if (name) {
      weights.Load(*name, parameter);
    } else {
      Fail(config_path_, " calls for the weight '", parameter.name(),
           "', and the model's files lack it");
    }
  }
  for (const std::string& name : weights.Names()) {
    if (!known.contains(name) && !IsBuffer(name)) loaded.unused.push_back(name);
  }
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
    // As in Transformers, an output layer that differs from the table is kept, whatever the config
    // says.
    const auto table = NameInFiles(*weights, family_.token_table);
    if (table && weights->Has(family_.output_layer) &&
        !weights->SameValues(*table, family_.output_layer)) {
      loaded.config.Set("tie_word_embeddings", false);
    }
  }
  loaded.model = WithContext(
      config_path_, [&] { return family_.make(nn::Root(seed), Config(loaded.config), head); });
  if (weights) LoadWeights(*weights, loaded);
  if (files_ && (head == Head::kCausalLm || head == Head::kSeq2Seq)) {
    if (const auto path = files_->Find(kGenerationFile))
      loaded.generation_config = Json::ParseFile(*path);
  }
  loaded.config.Set("architectures", Json::Array{architecture->second});
  // Transformers would load the weights in whatever dtype the config names.
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (loaded.config.Has(key)) loaded.config.Set(key, "float32");
  }
  return loaded;
}

Tokenizer LoadTokenizer(const std::string& name) {
  if (name == "bytes") return Tokenizer::Bytes();
  if (IsFile(name) && name.ends_with(".json")) {
    return WithContext(name,
                       [&] { return Tokenizer::FromFiles({{"tokenizer.json", ReadFile(name)}}); });
  }
  ModelFiles files(name);
  std::optional<Tokenizer> tokenizer = TokenizerOf(files);
  if (!tokenizer) Fail(name, " has no tokenizer files", files.WhyUnknown());
  return *std::move(tokenizer);
}

bool HoldsModel(const std::string& folder) {
  return std::ranges::any_of(ListFolder(folder), [](const std::string& name) {
    return name == kWeightsFile || name == kWeightsIndexFile || name.starts_with("pytorch_model") ||
           name.ends_with(".pdparams");
  });
}

Tokenizer::Files FilesBesideWeights(const LoadedModel& loaded,
                                    const std::optional<Tokenizer>& tokenizer) {
  Tokenizer::Files files = tokenizer ? tokenizer->files() : Tokenizer::Files();
  files[kConfigFile] = loaded.config.ToPrettyString();
  if (!loaded.generation_config.is_null())
    files[kGenerationFile] = loaded.generation_config.ToPrettyString();
  return files;
}

void SaveModel(const std::string& folder, const LoadedModel& loaded,
               const std::optional<Tokenizer>& tokenizer) {
  if (!distributed::IsRankZero()) return HelpSaveTensors(loaded.model->Parameters());
  MakeFolders(folder);
  const bool replaces_model = HoldsModel(folder);
  // The large file is written before anything changes, so a full disk leaves an earlier model
  // whole.
  const std::string staged = JoinPath(folder, absl::StrCat(kWeightsFile, ".new"));
  SaveTensors(staged, loaded.model->Parameters(), Saved::kGathered);
  const Tokenizer::Files files = FilesBesideWeights(loaded, tokenizer);
  for (const auto& [name, contents] : files) WriteFile(JoinPath(folder, name), contents);
  std::vector<std::string> earlier = Tokenizer::FileNames();
  earlier.insert(earlier.end(), {kGenerationFile, kWeightsIndexFile});
  for (const std::string& name : earlier) {
    if (replaces_model && !files.contains(name)) RemoveAll(JoinPath(folder, name));
  }
  RenameDurably(staged, JoinPath(folder, kWeightsFile));
}

}  // namespace lockstep::models
