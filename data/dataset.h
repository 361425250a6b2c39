// Tokenized examples in a memory-mapped file, so that a corpus may be larger than memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "io/file.h"
#include "io/json.h"

namespace lockstep {

// A task gives the fields their meaning, and leaves empty those that it has no use for.
struct Example {
  std::vector<int32_t> ids;
  std::vector<int32_t> type_ids;
  std::vector<int32_t> labels;
  std::vector<int32_t> word_starts;  // Positions in `ids`.
  std::vector<float> value;          // A class or a score, if there is one.

  bool operator==(const Example&) const = default;
};

using ExampleSink = std::function<void(const Example&)>;

class Dataset {
 public:
  // Sends each example to the sink, and returns notes to keep with them.
  using Builder = std::function<Json(const ExampleSink&)>;

  // Opens the file that `key` names in `folder`, after building it if it is missing or damaged.
  // `key` must cover all that the examples depend on. Processes that meet build it once.
  static Dataset Cached(const std::string& folder, const std::string& key, const Builder& build);

  int64_t size() const { return size_; }
  Example operator[](int64_t index) const;

  // Keeps the first `count`, if there are more.
  void Limit(int64_t count) { size_ = std::min(size_, count); }

  // Those of the examples whose index `keeps` holds for, with a fingerprint of their own.
  Dataset Subset(const std::function<bool(int64_t index)>& keeps) const;

  // Has `change` complete each example as it is read. The fingerprint stays that of the file.
  void Amend(std::function<void(int64_t index, Example&)> change) { amend_ = std::move(change); }

  const Json& notes() const { return notes_; }

  // Equal for equal examples, whatever files they came from.
  const std::string& fingerprint() const { return fingerprint_; }

 private:
  explicit Dataset(const std::string& path);

  int64_t InFile(int64_t index) const { return chosen_ ? (*chosen_)[index] : index; }

  std::shared_ptr<MappedFile> file_;
  int64_t index_ = 0;  // The offset of the examples' offsets.
  int64_t size_ = 0;
  std::shared_ptr<const std::vector<int64_t>> chosen_;  // A subset's indices in the file.
  Json notes_;
  std::string fingerprint_;
  std::function<void(int64_t, Example&)> amend_;
};

}  // namespace lockstep
