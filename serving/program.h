// Loads and runs a stored program. It needs no model code.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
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

struct GenerateOptions {
  int64_t max_new_tokens = 50;
  double temperature = 0;  // Zero is greedy. The next two need more.
  int64_t top_k = 0;       // Zero is all.
  double top_p = 1;
  uint64_t seed = 42;
  std::function<void(std::string_view piece)> on_text;  // May be null.
};

// A handle: copies share the weights, which on the CPU are mapped from their file. Any number of
// threads may call it at once. Calls on bad input throw Error, and leave the program usable.
class Program {
 public:
  // Takes what `lockstep compile --for=inference` or SaveProgram wrote. Refuses a folder that is
  // damaged, or has a newer format.
  static absl::StatusOr<Program> Load(const std::string& folder);

  // The model's forward pass, or the saved function. Calls of one that writes its state take turns.
  TensorMap operator()(const TensorMap& inputs) const;
  InputTypes inputs() const;

  // The weights and other state of a saved function that writes them, such as a training step.
  TensorMap State() const;

  // For a classifier or a regression, on one batch. Texts that are too long are cut.
  std::vector<Prediction> Classify(const std::vector<Text>& texts) const;

  // The text that continues `prompt`, or from an encoder-decoder model, that answers it.
  std::string Generate(const std::string& prompt, const GenerateOptions& options = {}) const;

 private:
  struct Loaded;

  explicit Program(std::shared_ptr<Loaded> loaded) : loaded_(std::move(loaded)) {}

  std::shared_ptr<Loaded> loaded_;
};

}  // namespace lockstep
