// What a user gives the trainer: any of a model, a loss, data, metrics and callbacks.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "nn/module.h"
#include "nn/tensor_parallel.h"

namespace lockstep {

class Json;

// The model's config.json. A key that it lacks gets the fallback, and is saved with the model.
class ModelConfig {
 public:
  explicit ModelConfig(Json& json) : json_(json) {}  // For the framework's own use.

  int64_t Size(std::string_view key, int64_t fallback) const;  // At least 1.
  double Number(std::string_view key, double fallback) const;
  bool Flag(std::string_view key, bool fallback) const;

  // A classifier's count of classes, or 1 for a regression.
  int64_t Labels() const;

 private:
  Json& json_;
};

class Model : public nn::Module {
 public:
  using Module::Module;
  virtual ~Model() = default;

  // Each tensor's first axis is the batch.
  virtual TensorMap Forward(const TensorMap& batch) const = 0;
};

// One row of data, as a line of a JSON Lines file would give it.
using Sample = std::map<std::string, std::variant<double, std::vector<double>, std::string>>;

// It is reported as eval_NAME.
struct Metric {
  std::string name;

  // Any numbers for one batch. `outputs` are the model's. Under a built-in task they are
  // "predictions", and for classes or scores, "logits".
  std::function<std::vector<float>(const TensorMap& outputs, const TensorMap& batch)> observe;

  // Of all batches' numbers, in the order of the data. The mean if unset.
  std::function<double(const std::vector<double>& observed)> reduce;
};

using Metrics = std::map<std::string, double>;

// Every rank calls them. Any may be null.
struct Callbacks {
  enum Verdict : uint8_t { kContinue, kStop };

  // `metrics` are a line of metrics.jsonl, with its "step". If any rank says to stop, the run
  // evaluates and saves the model as it does at its end.
  std::function<Verdict(const Metrics& metrics)> after_step;
  std::function<Verdict(const Metrics& metrics)> after_evaluation;
  std::function<void(const std::string& folder)> after_checkpoint;
};

struct TrainerSpec {
  std::string name = "custom";  // The "model_type" in config.json.

  // If unset, the flags name a model of a built-in family. It may be called several times. A model
  // that takes tokens reads "vocab_size", and "max_position_embeddings" if it has such a limit.
  std::function<std::unique_ptr<Model>(const nn::Place& place, const ModelConfig& config)> model;

  // May be null. For --tensor_parallel_degree.
  std::function<nn::TensorPlan(const ModelConfig& config)> sharding;

  // "causal_lm", "classification" or "regression". The model then takes "input_ids", with an
  // "attention_mask" for the last two, and gives "logits".
  std::string task;

  // In place of a task: the columns of a row, as f32 or i64, without the batch's axis. `predict`
  // reads no targets. A column's first axis may be Dim::Named. Rows are then padded to the batch's
  // longest, i64 targets with kIgnoreLabel and all else with zeros, and the batch has a bool
  // "NAME_mask".
  InputTypes inputs;
  InputTypes targets;

  // One loss for each sample, [batch], which the trainer averages over a whole step. Under
  // "causal_lm", or if `labels` names an i64 target, one for each label, in the labels' shape;
  // those of kIgnoreLabel do not count. A task has its usual loss unless this is set.
  std::function<Tensor(const TensorMap& outputs, const TensorMap& batch)> loss;
  std::string labels;

  // If set, it gives the rows in place of a file. `name` is the value of --train_file,
  // --validation_file or --test_file. It must give the same rows on every rank and in every run.
  std::function<void(const std::string& name, const std::function<void(const Sample&)>& add)> read;

  std::vector<Metric> metrics;
  Callbacks callbacks;
};

// The sources of a lockstep_trainer target define it.
TrainerSpec MakeTrainerSpec();

}  // namespace lockstep
