// Models from and to Hugging Face folders. Failures throw Error.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/tokenizer.h"
#include "models/model.h"
#include "models/weight_files.h"

namespace lockstep::models {

struct LoadedModel {
  std::unique_ptr<Model> model;
  Json config;             // As it is to be saved.
  Json generation_config;  // Null if the source has none.
  std::vector<std::string>
      fresh;  // Parameters of a head that the files lack, or have in another size.
  std::vector<std::string> unused;  // Tensors in the files that nothing took.
  std::string fingerprint;          // Of the weights' files, if any.
};

// A model's configuration and files, before its head is chosen.
class ModelSource {
 public:
  // `name` is a folder or a hub name. Without `weights`, it may also be a config.json. With `own`,
  // that is the only family, and an empty name gives its defaults.
  ModelSource(const std::string& name, bool weights, std::optional<Family> own = {});

  const Family& family() const { return family_; }
  const Limits& limits() const { return limits_; }
  const Json& config() const { return config_; }

  bool HasHead(Head head) const;

  // The head that "architectures" names, or the family's only one.
  std::optional<Head> DefaultHead() const;

  // Unset if the model has none.
  std::optional<Tokenizer> LoadTokenizer();

  // `config` is config(), with any changes for the head.
  LoadedModel Build(Head head, Json config, uint64_t seed);

 private:
  std::optional<std::string> NameInFiles(const WeightFiles& weights, const std::string& name) const;
  void LoadWeights(const WeightFiles& weights, LoadedModel& loaded) const;

  bool has_weights_;
  std::optional<ModelFiles> files_;  // Unset for a lone config.json.
  std::string config_path_;
  Json config_;
  Family family_;
  Limits limits_{};
};

// `name` is a folder, a hub name, a tokenizer.json, or "bytes".
Tokenizer LoadTokenizer(const std::string& name);

// True if the folder has a model's weights, in any format.
bool HoldsModel(const std::string& folder);

// The configurations and the tokenizer, by the names of their files.
Tokenizer::Files FilesBesideWeights(const LoadedModel& loaded,
                                    const std::optional<Tokenizer>& tokenizer);

// The weights come last, so a folder that has them is whole. Removes the files of an earlier model.
// All ranks call it, and rank 0 writes.
void SaveModel(const std::string& folder, const LoadedModel& loaded,
               const std::optional<Tokenizer>& tokenizer);

}  // namespace lockstep::models
