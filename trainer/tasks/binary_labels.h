// The base of the tasks in which each logit answers yes or no, by binary cross-entropy.
// Example::value holds a target from 0 to 1 for each.
#pragma once

#include "trainer/tasks/labels/class_weights.h"
#include "trainer/tasks/scoring/class_metrics.h"

namespace lockstep::trainer {

class BinaryLabels : public Task {
 public:
  // `names` has one for each logit.
  BinaryLabels(const TaskContext& context, const std::vector<std::string>& names);

  models::Head head() const final { return models::Head::kClassifier; }
  void Configure(Json& config) const override;
  int64_t Stratum(const Example& example) const final;
  void Study(const Dataset& training) final;
  Batch Collate(const std::vector<Example>& examples, std::span<const uint64_t> keys) const final;
  Json Show(const Example& example, uint64_t key) const final;
  TensorMap Forward(const models::Network& model, const TensorMap& inputs) const final;
  std::unique_ptr<Scorer> MakeScorer(Writer& writer) const final;
  Json::Array Predict(const std::vector<Example>& examples, const Batch& batch, Runner& forward,
                      Writer& writer) const final;

 protected:
  // A prediction, without its "logits".
  virtual Json Answer(std::span<const float> logits) const = 0;

  static double Probability(float logit);
  const std::vector<std::string>& names() const { return names_; }

 private:
  std::vector<std::string> names_;
  ClassWeights weights_;
};

}  // namespace lockstep::trainer
