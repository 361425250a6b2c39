#include "trainer/evaluator.h"

#include <cmath>

#include "core/exact_sum.h"
#include "core/random.h"
#include "io/progress.h"
#include "ops/scopes.h"

namespace lockstep::trainer {

Evaluator::Evaluator(const Job& job, const models::LoadedModel& loaded)
    : job_(job), generator_(job.options(), loaded, job.context().limits) {
  const auto forward = [&task = job.task(), &model = *loaded.model](const TensorMap& inputs) {
    const NoGradScope no_grad;
    model.SetTraining(false);
    return task.Forward(model, inputs);
  };
  runner_ = MakeRunner(job.options(), {"eval", forward});
}

void Evaluator::ForEachBatch(
    const Dataset& dataset, const std::string& label,
    const std::function<void(const std::vector<Example>&, const Batch&)>& visit) const {
  Progress progress(label, dataset.size());
  const int64_t size = job_.options().per_device_eval_batch_size;
  for (int64_t first = 0; first < dataset.size(); first += size) {
    std::vector<Example> examples;
    std::vector<uint64_t> keys;  // The same in every run, so that losses compare.
    for (int64_t i = first; i < std::min(dataset.size(), first + size); ++i) {
      examples.push_back(dataset[i]);
      keys.push_back(FoldKey(FoldKey(0, "evaluation"), i));
    }
    visit(examples, job_.task().Collate(examples, keys));
    progress.Update(first + std::ssize(examples));
  }
}

void Evaluator::Predict(const Dataset& dataset, const std::function<void(const Json&)>& emit) {
  ForEachBatch(dataset, "predicting",
               [&](const std::vector<Example>& examples, const Batch& batch) {
                 for (const Json& line : job_.task().Predict(examples, batch, *runner_, generator_))
                   emit(line);
               });
}

Json Evaluator::Evaluate(const std::vector<Dataset>& sets) {
  Json metrics = EvaluateOne(sets.at(0));
  if (sets.size() > 1) {
    const Json mismatched = EvaluateOne(sets[1]);
    for (const auto& [name, value] : mismatched.AsObject()) metrics.Set(name + "_mm", value);
  }
  return metrics;
}

Json Evaluator::EvaluateOne(const Dataset& dataset) {
  const std::unique_ptr<Scorer> scorer = job_.task().MakeScorer(generator_);
  std::map<std::string, std::pair<ExactSum, int64_t>> terms;
  ForEachBatch(dataset, "evaluating",
               [&](const std::vector<Example>& examples, const Batch& batch) {
                 const TensorMap outputs = runner_->Run(batch.feed);
                 for (const auto& [term, count] : batch.counts) {
                   for (const float loss : outputs.at(absl::StrCat(kLossPrefix, term)).ToFloats())
                     terms[term].first.Add(loss);
                   terms[term].second += count;
                 }
                 scorer->Add(examples, batch, outputs);
               });
  double loss = 0;
  int64_t labels = 0;
  for (const auto& [name, term] : terms) {
    if (term.second > 0) loss += term.first.Value() / static_cast<double>(term.second);
    labels += term.second;
  }
  Require(labels > 0, "the validation data has no label that counts");
  Require(std::isfinite(loss),
          "the validation loss is not finite; the model's weights may be damaged");
  Json metrics = Json::Object{{"eval_loss", loss}, {"eval_samples", dataset.size()}};
  scorer->Finish(metrics);
  return metrics;
}

}  // namespace lockstep::trainer
