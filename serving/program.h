// Loads and runs a stored program. It needs no model code.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "generation/options.h"
#include "ops/tensor.h"

namespace lockstep {

struct Text {
  std::string first;
  std::optional<std::string> second;
};

struct Prediction {
  // Empty for a regression or a reranker, whose score is its one logit. Also empty if a text may
  // have several classes: it has those whose logits are above zero.
  std::string label;
  std::vector<float> logits;
};

// For the requests to Generate, from all threads together. None changes a text.
struct ServingLimits {
  int64_t max_batch = 16;       // So many run at once, and the others wait for their turn.
  int64_t max_requests = 1024;  // Running or waiting. One more is refused.

  // For cached keys and values. A request waits until there is room for its prompt and all of
  // max_new_tokens, and is refused at once if that alone is more. Zero is half of the machine's
  // memory, and such a request then runs alone, and fails only if it really gets so long.
  int64_t cache_bytes = 0;
};

// A handle: copies share the weights, which on the CPU are mapped from their file. Any number of
// threads may call it at once. Calls on bad input throw Error, and leave the program usable.
class Program {
 public:
  // Takes what `lockstep compile --for=inference` or SaveProgram wrote. Refuses a folder that is
  // damaged, or has a newer format.
  static absl::StatusOr<Program> Load(const std::string& folder);
  static absl::StatusOr<Program> Load(const std::string& folder, const ServingLimits& limits);

  // The model's forward pass, or the saved function. Calls of one that writes its state take turns.
  TensorMap operator()(const TensorMap& inputs) const;
  InputTypes inputs() const;

  // The weights and other state of a saved function that writes them, such as a training step.
  TensorMap State() const;

  // For a classifier or a regression, on one batch. Texts that are too long are cut.
  std::vector<Prediction> Classify(const std::vector<Text>& texts) const;

  // The text that continues `prompt`, or from an encoder-decoder model, that answers it. Requests
  // that come at once share a batch, which changes no bit of any. Past one of the ServingLimits,
  // the Error is of the kind kResourceExhausted.
  std::string Generate(const std::string& prompt, const GenerateOptions& options = {}) const;

  // What the model's generation_config.json asks for. Throws if Lockstep lacks one of its settings.
  GenerateOptions ConfiguredOptions() const;

 private:
  struct Loaded;

  explicit Program(std::shared_ptr<Loaded> loaded) : loaded_(std::move(loaded)) {}

  std::shared_ptr<Loaded> loaded_;
};

}  // namespace lockstep
