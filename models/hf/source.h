// Models from and to Hugging Face folders. Failures throw Error.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/tokenizer.h"
#include "models/families/family.h"
#include "models/hf/adapter_folder.h"
#include "models/hf/weight_files.h"

namespace lockstep::models {

// The key in config.json under which the trainer records how it read the data, so that the record
// goes wherever the model does. Transformers keeps the key and ignores it.
inline constexpr char kSavedFlagsKey[] = "lockstep";

struct LoadedModel {
  // What a saved folder holds: an adapter's weights, or else all.
  Tensors SavedWeights() const { return adapter ? adapter->weights : model->Parameters(); }

  std::unique_ptr<Network> model;
  Json config;                           // As it is to be saved.
  Json generation_config;                // Null if the source has none.
  std::vector<std::string> fresh;        // A head's parameters that the files lack in that size.
  std::vector<std::string> unused;       // Tensors in the files that nothing took.
  std::string fingerprint;               // Of the weights' files, if any.
  std::optional<LoadedAdapter> adapter;  // With one, the weights that it does not hold are frozen.
};

// A model's configuration and files, before its head is chosen.
class ModelSource {
 public:
  // `name` is a folder or a hub name. Without `weights`, it may also be a config.json. With `own`,
  // that is the only family, and an empty name gives its defaults. If `name` is an adapter, its
  // base is loaded too: `base`, or if that is empty, the one that it names.
  ModelSource(const std::string& name, bool weights, std::optional<Family> own = {},
              Reading reading = Reading::kLatest, const std::string& base = "");

  const Family& family() const { return family_; }
  const Limits& limits() const { return limits_; }
  const Json& config() const { return config_; }

  // Null unless `name` is an adapter.
  const AdapterConfig* adapter() const { return adapter_ ? &adapter_->config() : nullptr; }

  // Has Build add a new adapter.
  void AddLora(nn::LoraOptions options);

  bool HasHead(Head head) const;

  // The head that "architectures" names. Failing that, a decoder's or a family's only one.
  std::optional<Head> DefaultHead();

  // config(), with what other files say about that head.
  Json ConfigFor(Head head);

  // The tokenizer of that `name`, as models::LoadTokenizer takes it. Without a name, it is the
  // model's own, or unset if the model has none.
  std::optional<Tokenizer> LoadTokenizer(const std::string& name = "");

  // Has Build make fresh weights, if the real ones would have to be downloaded.
  void LeaveWeightsOnHub();

  // `config` is ConfigFor(head), with any changes.
  LoadedModel Build(Head head, Json config, uint64_t seed);

 private:
  void OpenFiles(const std::string& name, const std::string& base);
  void Adapt(Head head, uint64_t seed, LoadedModel& loaded);
  std::optional<std::string> NameInFiles(const WeightFiles& weights, const std::string& name) const;
  void CheckOneTokenTable(const WeightFiles& weights) const;
  void LoadWeights(const WeightFiles& weights, bool tied, LoadedModel& loaded) const;

  bool has_weights_;
  Reading reading_;
  std::optional<ModelFiles> files_;  // Unset for a lone config.json. Under an adapter, the base's.
  std::optional<AdapterFolder> adapter_;
  std::optional<nn::LoraOptions> lora_;
  std::string config_path_;
  Json config_;
  Json base_config_;  // The same, before an adapter's changes.
  Family family_;
  Limits limits_{};
};

// Tells the user which stored tensors are not used, and if `with_fresh`, which weights are new.
void NoteUnmatchedWeights(const LoadedModel& loaded, bool with_fresh);

// `name` is a folder, a hub name, a tokenizer.json, or "bytes".
Tokenizer LoadTokenizer(const std::string& name, const TokenizerUse& use = {});

// True if the folder has a model's weights, in any format. The first counts an adapter's too.
bool HoldsModel(const std::string& folder);
bool HoldsWholeModel(const std::string& folder);

// The files of which a reader of a saved model needs one, for StagedFiles.
inline std::vector<std::string> ModelSeals() { return {kWeightsFile, kAdapterWeightsFile}; }

// The configurations and the tokenizer, by the names of their files.
Tokenizer::Files FilesBesideWeights(const LoadedModel& loaded,
                                    const std::optional<Tokenizer>& tokenizer);

// Fills a new folder, which the caller then moves into place. All ranks call it, and rank 0 writes.
void SaveModel(const std::string& folder, const LoadedModel& loaded,
               const std::optional<Tokenizer>& tokenizer);

}  // namespace lockstep::models
