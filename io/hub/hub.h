// The files of a model: in a folder, or on the Hugging Face hub, through its standard cache.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

namespace lockstep {

class ModelFiles {
 public:
  // A folder, or a hub name such as "distilbert/distilgpt2". A cached model needs no network.
  // `first_wait` is the pause before a failed request is first repeated.
  explicit ModelFiles(std::string name,
                      std::chrono::milliseconds first_wait = std::chrono::seconds(1));

  const std::string& name() const { return name_; }
  bool is_folder() const { return hub_ == nullptr; }

  // The file's path, after any download. Unset if the model has no such file. Throws if a request
  // fails, unless the whole hub is down and the cache can stand in for it.
  std::optional<std::string> Find(const std::string& file);

  // Throws if there is none, with `advice` after the message.
  std::string Get(const std::string& file, const std::string& advice = "");

  // Asks nothing of the hub.
  std::optional<std::string> FindOnDisk(const std::string& file) const;

  // For a message about a missing file: why the hub could not be asked, or nothing.
  std::string WhyUnknown() const;

 private:
  class HubModel;

  std::string name_;
  std::shared_ptr<HubModel> hub_;
};

}  // namespace lockstep
