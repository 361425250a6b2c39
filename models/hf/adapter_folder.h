// A LoRA adapter's files, as PEFT has them, and Lockstep's record beside them. docs/lora.md
// describes the folder. Failures throw Error.
#pragma once

#include <optional>
#include <string>

#include "models/families/family.h"
#include "models/hf/adapter_config.h"
#include "models/hf/weight_files.h"

namespace lockstep::models {

inline constexpr char kAdapterConfigFile[] = "adapter_config.json";
inline constexpr char kAdapterWeightsFile[] = "adapter_model.safetensors";
inline constexpr char kAdapterRecordFile[] = "lockstep_adapter.json";
inline constexpr char kAdapterKeyPrefix[] = "base_model.model.";  // Before each weight's name.

// The model under an adapter: stored weights, or else those that a seed gives.
struct AdapterBase {
  std::string name;  // An absolute folder or a hub name. Empty for a seed's weights.
  std::string fingerprint;
  uint64_t seed = 0;
  Json config;
};

// What a model with an adapter saves in place of all its weights.
struct LoadedAdapter {
  Json config;  // adapter_config.json, without the base's name.
  AdapterBase base;
  Tensors weights;
  std::string fingerprint;  // Of the file that it was loaded from. Empty for a new one.
};

class AdapterFolder {
 public:
  // `base` overrules the folder's own word on where its base is, unless it is empty.
  AdapterFolder(ModelFiles files, std::string base);

  ModelFiles& files() { return files_; }
  const AdapterConfig& config() const { return config_; }
  const WeightFiles& weights() const { return weights_; }

  // Its fingerprint is empty unless Lockstep trained the adapter, and only a seed's has a config.
  const AdapterBase& base() const { return base_; }

  // Gives the base's configuration the adapter's head, labels and remembered flags.
  void Configure(const Family& family, Json& config) const;

  // Throws if the adapter was trained on other weights. For a base that the user chose, it warns.
  void CheckBase(const std::string& fingerprint) const;

 private:
  ModelFiles files_;
  AdapterConfig config_;
  WeightFiles weights_;
  Json record_;
  bool base_is_given_;
  AdapterBase base_;
};

// The base that the adapter in `folder` names. Empty if it has none, or cannot be read.
std::string BaseOfAdapter(const std::string& folder);

// The contents of kAdapterConfigFile and kAdapterRecordFile. `config` is the whole model's.
std::string AdapterConfigText(const LoadedAdapter& adapter);
std::string AdapterRecordText(const LoadedAdapter& adapter, const Json& config);

}  // namespace lockstep::models
