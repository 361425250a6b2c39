// Runs a model over a dataset, with no dropout and no gradients.
#pragma once

#include "trainer/generator.h"
#include "trainer/job.h"

namespace lockstep::trainer {

class Evaluator {
 public:
  Evaluator(const Job& job, const models::LoadedModel& loaded);

  // "eval_loss", "eval_samples" and the task's own metrics. Those of a second set, which only MNLI
  // has,
  // end in "_mm".
  Json Evaluate(const std::vector<Dataset>& sets);

  // Gives a JSON object for each example, in order.
  void Predict(const Dataset& dataset, const std::function<void(const Json&)>& emit);

 private:
  Json EvaluateOne(const Dataset& dataset);

  // Calls `visit` on each batch, in order.
  void ForEachBatch(
      const Dataset& dataset, const std::string& label,
      const std::function<void(const std::vector<Example>&, const Batch&)>& visit) const;

  const Job& job_;
  Generator generator_;
  std::unique_ptr<Runner> runner_;
};

}  // namespace lockstep::trainer
