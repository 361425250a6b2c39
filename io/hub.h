// The files of a model: in a folder, or on the Hugging Face hub, through its standard cache.
#pragma once

#include <optional>
#include <string>

namespace lockstep {

class ModelFiles {
 public:
  // A folder, or a hub name such as "distilbert/distilgpt2". A cached model needs no network.
  // Reads HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE.
  explicit ModelFiles(std::string name);

  const std::string& name() const { return name_; }

  // The file's path, after any download. Unset if the model has no such file.
  std::optional<std::string> Find(const std::string& file);

  // Throws if there is none.
  std::string Get(const std::string& file);

  // For a message about a missing file: why the hub could not be asked, or nothing.
  std::string WhyUnknown() const;

 private:
  std::string Snapshot(const std::string& file) const;
  void Download(const std::string& file, const std::string& revision);

  std::string name_;
  std::string cache_;   // The model's folder in the hub cache. Empty for a local model.
  std::string commit_;  // Every file comes from this one. Empty until it is known.
  std::string unreachable_;
};

}  // namespace lockstep
