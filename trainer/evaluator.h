// Runs a model over a dataset, with no dropout and no gradients.
#pragma once

#include "runtime/generator.h"
#include "trainer/job.h"
#include "trainer/runner.h"

namespace lockstep::trainer {

class Evaluator {
 public:
  Evaluator(const Job& job, const models::LoadedModel& loaded);

  // "eval_loss", "eval_samples" and the task's own metrics. Those of a second set, which only MNLI
  // has, end in "_mm". If no label counts, it throws, or in a `trial` gives null.
  Json Evaluate(const std::vector<Dataset>& sets, bool trial = false);

  // Gives a line of JSON for each example, in order.
  void Predict(const Dataset& dataset, const std::function<void(const std::string& lines)>& emit);

 private:
  Json EvaluateOne(const Dataset& dataset, bool trial);

  // The ranks take the batches in turn and `run` them. Each then collects all results, in order.
  void ForEachBatch(
      const Dataset& dataset, const std::string& label,
      const std::function<std::string(const std::vector<Example>&, const Batch&)>& run,
      const std::function<void(const std::string&)>& collect) const;

  const Job& job_;
  Generator generator_;
  std::unique_ptr<Runner> runner_;
};

}  // namespace lockstep::trainer
