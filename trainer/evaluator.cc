#include "trainer/evaluator.h"

#include <cmath>

#include "core/buffer.h"
#include "core/exact_sum.h"
#include "core/random.h"
#include "distributed/host.h"
#include "io/progress.h"
#include "trainer/inference.h"
#include "trainer/spec.h"

namespace lockstep::trainer {

Evaluator::Evaluator(const Job& job, const models::LoadedModel& loaded)
    : job_(job),
      generator_(MakeGenerator(job.options(), loaded, job.context().limits)),
      runner_(MakeRunner(job.options(), EvalWork(job.task(), *loaded.model))) {}

void Evaluator::ForEachBatch(
    const Dataset& dataset, const std::string& label,
    const std::function<std::string(const std::vector<Example>&, const Batch&)>& run,
    const std::function<void(const std::string&)>& collect) const {
  Progress progress(label, dataset.size());
  const distributed::Group ranks(distributed::Axis::kData);
  const int64_t size = job_.options().per_device_eval_batch_size;
  const auto run_from = [&](int64_t first, int64_t count) {
    std::vector<Example> examples;
    std::vector<uint64_t> keys;  // The same in every run, so that losses compare.
    for (int64_t i = first; i < std::min(dataset.size(), first + count); ++i) {
      examples.push_back(dataset[i]);
      keys.push_back(FoldKey(FoldKey(0, "evaluation"), i));
    }
    return run(examples, job_.task().Collate(examples, keys));
  };
  for (int64_t round = 0; round < dataset.size(); round += size * ranks.size()) {
    const int64_t first = round + size * ranks.rank();
    std::string own;
    if (first < dataset.size()) {
      own = run_from(first, size);
    } else if (job_.options().sharding_stage > 0) {
      run_from(round, 1);  // Only because the others need this rank's shards.
    }
    for (const std::string& result : distributed::GatherText(own, label, ranks.axis())) {
      if (!result.empty()) collect(result);
    }
    progress.Update(std::min(dataset.size(), round + size * ranks.size()));
  }
}

void Evaluator::Predict(const Dataset& dataset,
                        const std::function<void(const std::string& lines)>& emit) {
  const auto predict = [&](const std::vector<Example>& examples, const Batch& batch) {
    std::string lines;
    for (const Json& line : job_.task().Predict(examples, batch, *runner_, generator_))
      lines += line.ToString() + "\n";
    return lines;
  };
  ForEachBatch(dataset, "predicting", predict, emit);
}

Json Evaluator::Evaluate(const std::vector<Dataset>& sets, bool trial) {
  Json metrics = EvaluateOne(sets.at(0), trial);
  if (sets.size() > 1) {
    const Json mismatched = EvaluateOne(sets[1], trial);
    if (mismatched.is_null()) return {};
    for (const auto& [name, value] : mismatched.AsObject()) metrics.Set(name + "_mm", value);
  }
  return metrics;
}

Json Evaluator::EvaluateOne(const Dataset& dataset, bool trial) {
  const std::unique_ptr<Scorer> scorer = job_.task().MakeScorer(generator_);
  const std::vector<Metric>& own_metrics = job_.options().spec->metrics;
  const auto score = [&](const std::vector<Example>& examples, const Batch& batch) {
    const TensorMap outputs = runner_->Run(batch.feed);
    Tally own;
    for (const auto& [term, count] : batch.counts) {
      const std::string name = absl::StrCat(kLossPrefix, term);
      ExactSum sum;
      for (const float loss : outputs.at(name).ToFloats()) sum.Add(loss);
      Require(std::isfinite(sum.Value()),
              "the validation loss is not finite; the model's weights may be damaged");
      own[name] = {sum.Value()};
      own["labels/" + name] = {static_cast<double>(count)};
    }
    scorer->Add(examples, batch, outputs, own);
    for (const Metric& metric : own_metrics) {
      for (const float value : metric.observe(outputs, batch.feed.tensors)) {
        Require(std::isfinite(value), "the metric '", metric.name,
                "' observed a value that is not finite");
        own["metric/" + metric.name].push_back(value);
      }
    }
    Json lists;
    for (const auto& [name, values] : own)
      lists.Set(name, Json::Array(values.begin(), values.end()));
    return lists.ToString();
  };
  Tally tally;
  ForEachBatch(dataset, "evaluating", score, [&](const std::string& text) {
    const Json lists = Json::Parse(text);
    for (const auto& [name, values] : lists.AsObject()) {
      for (const Json& value : values.AsArray()) tally[name].push_back(value.AsDouble());
    }
  });
  double loss = 0;
  bool counts = false;
  for (const auto& [name, values] : tally) {
    const double labels = Total(tally, "labels/" + name);
    if (labels > 0) loss += Total(tally, name) / labels;
    counts = counts || labels > 0;
  }
  Require(counts || trial, "the validation data has no label that counts");
  if (!counts) return {};
  Json metrics = Json::Object{{"eval_loss", loss}, {"eval_samples", dataset.size()}};
  scorer->Finish(tally, metrics);
  for (const Metric& metric : own_metrics) {
    const std::vector<double>& observed = tally["metric/" + metric.name];
    Require(!metrics.Has("eval_" + metric.name), "two metrics are named '", metric.name, "'");
    metrics.Set("eval_" + metric.name, metric.reduce ? metric.reduce(observed)
                                                     : Total(tally, "metric/" + metric.name) /
                                                           static_cast<double>(observed.size()));
  }
  return metrics;
}

}  // namespace lockstep::trainer
