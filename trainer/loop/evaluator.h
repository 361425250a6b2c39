// Runs a model over a dataset, with no dropout and no gradients.
#pragma once

#include "trainer/loop/runner.h"
#include "trainer/loop/writer.h"
#include "trainer/setup/setup.h"

namespace lockstep::trainer {

class Evaluator {
 public:
  Evaluator(const Setup& setup, const models::LoadedModel& loaded);

  // "eval_loss", "eval_samples" and the task's own metrics. Those of a second set, which only MNLI
  // has, end in "_mm". If no label counts, it throws, or in a `trial` gives null.
  Json Evaluate(const std::vector<Dataset>& sets, bool trial = false);

  // The task's tables on the last evaluation's first set, in Markdown. May be empty.
  const std::string& report() const { return report_; }

  // Gives the task's answer for each example, in order.
  void Predict(const Dataset& dataset, const std::function<void(const Json& answer)>& emit);

  // The same for the examples at `indices`. Each is a batch of its own, so that not even a GPU's
  // answer depends on which others there are.
  void PredictEach(const Dataset& dataset, std::span<const int64_t> indices,
                   const std::string& label, const std::function<void(const Json& answer)>& emit);

 private:
  // A pass over `count` examples, of which the i-th is `dataset[index(i)]`.
  struct Pass {
    const Dataset& dataset;
    std::string label;
    int64_t batch_size;
    int64_t count;
    std::function<int64_t(int64_t)> index = std::identity();
  };

  Pass OverAll(const Dataset& dataset, std::string label) const;
  void PredictIn(const Pass& pass, const std::function<void(const Json& answer)>& emit);
  Json EvaluateOne(const Dataset& dataset, bool trial, std::string* report = nullptr);

  // The ranks take the batches in turn and `run` them. Each then collects all results, in order.
  using BatchFunction =
      std::function<std::string(const std::vector<Example>&, const Batch&, Runner& forward)>;
  void ForEachBatch(const Pass& pass, const BatchFunction& run,
                    const std::function<void(const std::string&)>& collect) const;

  const Setup& setup_;
  Writer writer_;
  std::unique_ptr<Runner> runner_;
  std::string report_;
};

}  // namespace lockstep::trainer
