// A task: how files become examples, examples become batches, and a model's outputs become a loss.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "data/dataset.h"
#include "data/rows.h"
#include "models/pretrained.h"
#include "runtime/feed.h"
#include "runtime/generator.h"
#include "trainer/options.h"

namespace lockstep::trainer {

class Runner;

enum class Split : uint8_t { kTraining, kValidation, kTest };

// What every task reads.
struct TaskContext {
  const Options& options;
  Limits limits;
  Json config;
  std::optional<Tokenizer> tokenizer;
  int64_t max_length;

  // Throws, naming the flag, if there is no tokenizer.
  const Tokenizer& RequireTokenizer() const;

  // Throws if an id is outside the model's vocabulary.
  void CheckIds(std::span<const int32_t> ids) const;

  // The row's list of token ids under `column`. Labels may also be -100.
  std::vector<int32_t> ReadIds(const Row& row, std::string_view column, bool labels = false) const;
};

struct Batch {
  Feed feed;
  std::map<std::string, int64_t> counts;  // Of each loss term's labels.
  int64_t tokens = 0;                     // Without padding.
};

// Named lists of numbers. Those of a set's batches are joined in order, whichever rank ran each.
using Tally = std::map<std::string, std::vector<double>>;

// Zero for a list that is not there.
double Total(const Tally& tally, const std::string& name);

std::string NamesIn(const TensorMap& tensors);

// Throws if a model's outputs have none.
const Tensor& Logits(const TensorMap& outputs);

// Gives a task's metrics over a validation set.
class Scorer {
 public:
  virtual ~Scorer() = default;
  virtual void Add(const std::vector<Example>& examples, const Batch& batch,
                   const TensorMap& outputs, Tally& tally) const = 0;

  // Adds to `metrics`, which already has "eval_loss".
  virtual void Finish(const Tally& tally, Json& metrics) const = 0;
};

// The outputs of Task::Forward that are loss terms begin with this.
inline constexpr std::string_view kLossPrefix = "loss/";

class Task {
 public:
  explicit Task(const TaskContext& context) : context_(context) {}
  virtual ~Task() = default;

  virtual models::Head head() const = 0;

  // Describes the head in the model's configuration.
  virtual void Configure(Json& /*config*/) const {}

  // All that Read depends on besides the file, the data flags, the tokenizer and the model.
  virtual Json ReadingKey() const { return {}; }

  // Returns how many rows it truncated.
  virtual int64_t Read(const std::string& path, Split split, const ExampleSink& add) const = 0;

  // Pads from the examples alone. `keys` has a random key for each. An empty Example gives a row
  // with no labels.
  virtual Batch Collate(const std::vector<Example>& examples,
                        std::span<const uint64_t> keys) const = 0;

  // For a micro-batch that has no examples: one that counts for nothing.
  virtual Example Filler(const Example& /*real*/) const { return {}; }

  // For compiling and planning without data: an example of the greatest length.
  virtual Example Longest() const { return {.ids = std::vector<int32_t>(context_.max_length)}; }

  // Each term's loss for each label, zero where there is none. Outside training, also what the
  // Scorer reads.
  virtual TensorMap Forward(const models::Model& model, const TensorMap& inputs) const = 0;

  virtual std::unique_ptr<Scorer> MakeScorer(Generator& generator) const = 0;

  // A JSON object for each example. `forward` runs Forward.
  virtual Json::Array Predict(const std::vector<Example>& examples, const Batch& batch,
                              Runner& forward, Generator& generator) const = 0;

 protected:
  const TaskContext& context() const { return context_; }
  const Options& options() const { return context_.options; }

  // The spec's loss in f32, which must have `shape`. Undefined if it has none.
  Tensor OwnLoss(const TensorMap& outputs, const TensorMap& inputs, const Shape& shape) const;

 private:
  const TaskContext& context_;
};

}  // namespace lockstep::trainer
