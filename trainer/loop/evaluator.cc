#include "trainer/loop/evaluator.h"

#include <cmath>
#include <deque>

#include "core/math/exact_sum.h"
#include "core/memory/buffer.h"
#include "distributed/host.h"
#include "io/progress.h"
#include "trainer/loop/example_keys.h"
#include "trainer/loop/inference.h"
#include "trainer/spec.h"

namespace lockstep::trainer {
namespace {

// A rank's next batches. Asked to run the first, it runs them all, which keeps a pipeline full.
class BatchQueue final : public Runner {
 public:
  struct Entry {
    int64_t first;  // Its first example's place in the pass.
    std::vector<Example> examples;
    Batch batch;
    std::optional<TensorMap> outputs;
  };

  explicit BatchQueue(Runner& runner) : runner_(runner) {}

  TensorMap Run(const Feed& feed) override {
    if (&feed != &entries.front().batch.feed) return runner_.Run(feed);
    if (entries.front().outputs) return *entries.front().outputs;
    std::vector<TensorMap> inputs;
    for (const Entry& entry : entries) {
      if (entry.batch.feed.types != feed.types) break;
      inputs.push_back(entry.batch.feed.tensors);
    }
    if (inputs.size() == 1) return runner_.Run(feed);
    const std::vector<TensorMap> outputs = RunStep(feed.types, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) entries[i].outputs = outputs[i];
    return outputs[0];
  }

  std::vector<TensorMap> RunStep(const InputTypes& types,
                                 const std::vector<TensorMap>& inputs) override {
    return runner_.RunStep(types, inputs);
  }

  std::deque<Entry> entries;

 private:
  Runner& runner_;
};

}  // namespace

Evaluator::Evaluator(const Setup& setup, const models::LoadedModel& loaded)
    : setup_(setup),
      writer_(setup, loaded),
      runner_(MakeCheckedRunner(setup.options(), EvalWork(setup.task(), *loaded.model))) {}

Evaluator::Pass Evaluator::OverAll(const Dataset& dataset, std::string label) const {
  return {dataset, std::move(label), setup_.options().loop.per_device_eval_batch_size,
          dataset.size()};
}

void Evaluator::ForEachBatch(const Pass& pass, const BatchFunction& run,
                             const std::function<void(const std::string&)>& collect) const {
  Progress progress(pass.label, pass.count);
  const distributed::Group ranks(distributed::Axis::kData);
  const int64_t size = pass.batch_size;
  const int64_t stride = size * ranks.size();
  const int64_t window = stride * BatchesInFlight(setup_.options(), setup_.task());
  BatchQueue queue(*runner_);
  const auto add = [&](int64_t first, int64_t count) {
    std::vector<Example> examples;
    std::vector<uint64_t> keys;
    for (int64_t i = first; i < std::min(pass.count, first + count); ++i) {
      examples.push_back(pass.dataset[pass.index(i)]);
      keys.push_back(EvaluationKey(pass.index(i)));
    }
    Batch batch = setup_.task().Collate(examples, keys);
    queue.entries.push_back({first, std::move(examples), std::move(batch)});
  };
  const auto fill_from = [&](int64_t start) {
    for (int64_t round = start; round < std::min(pass.count, start + window); round += stride) {
      if (const int64_t first = round + size * ranks.rank(); first < pass.count) {
        add(first, size);
      } else if (setup_.options().SpreadsWeights()) {
        add(round, 1);  // Only because the others need this rank's weights.
      }
    }
  };
  for (int64_t round = 0; round < pass.count; round += stride) {
    if (round % window == 0) fill_from(round);
    std::string own;
    if (!queue.entries.empty()) {
      const BatchQueue::Entry& entry = queue.entries.front();
      try {
        own = run(entry.examples, entry.batch, queue);
      } catch (const RefusedPrompt& refused) {
        throw RefusedPrompt(refused.what(), pass.index(entry.first + refused.index));
      }
      if (entry.first != round + size * ranks.rank()) own.clear();
      queue.entries.pop_front();
    }
    for (const std::string& result : distributed::GatherText(own, pass.label, ranks.axis())) {
      if (!result.empty()) collect(result);
    }
    progress.Update(std::min(pass.count, round + stride));
  }
}

void Evaluator::Predict(const Dataset& dataset,
                        const std::function<void(const Json& answer)>& emit) {
  Pass pass = OverAll(dataset, "predicting");
  if (const models::Head head = setup_.task().head();
      head == models::Head::kCausalLm || head == models::Head::kSeq2Seq) {
    // The generator gets many batches' rows, so that a new one can join whenever one is done.
    const int64_t ranks = distributed::Group(distributed::Axis::kData).size();
    pass.batch_size = std::min(16 * pass.batch_size, CeilDiv(pass.count, ranks));
  }
  PredictIn(pass, emit);
}

void Evaluator::PredictEach(const Dataset& dataset, std::span<const int64_t> indices,
                            const std::string& label,
                            const std::function<void(const Json& answer)>& emit) {
  if (indices.empty()) return;
  PredictIn({dataset, label, 1, std::ssize(indices), [&](int64_t i) { return indices[i]; }}, emit);
}

void Evaluator::PredictIn(const Pass& pass, const std::function<void(const Json& answer)>& emit) {
  const auto predict = [&](const std::vector<Example>& examples, const Batch& batch,
                           Runner& forward) {
    return Json(setup_.task().Predict(examples, batch, forward, writer_)).ToString();
  };
  ForEachBatch(pass, predict, [&](const std::string& text) {
    const Json answers = Json::Parse(text);
    for (const Json& answer : answers.AsArray()) emit(answer);
  });
}

Json Evaluator::Evaluate(const std::vector<Dataset>& sets, bool trial) {
  Json metrics = EvaluateOne(sets.at(0), trial, &report_);
  if (sets.size() > 1) {
    const Json mismatched = EvaluateOne(sets[1], trial);
    if (mismatched.is_null()) return {};
    for (const auto& [name, value] : mismatched.AsObject()) metrics.Set(name + "_mm", value);
  }
  return metrics;
}

Json Evaluator::EvaluateOne(const Dataset& dataset, bool trial, std::string* report) {
  const std::unique_ptr<Scorer> scorer = setup_.task().MakeScorer(writer_);
  const std::vector<Metric>& own_metrics = setup_.options().spec->metrics;
  const auto score = [&](const std::vector<Example>& examples, const Batch& batch,
                         Runner& forward) {
    const TensorMap outputs = forward.Run(batch.feed);
    Tally own;
    for (const auto& [term, count] : batch.counts) {
      const std::string name = absl::StrCat(kLossPrefix, term);
      ExactSum sum;
      for (const float loss : outputs.at(name).ToFloats()) sum.Add(loss);
      own[name] = {sum.Value()};
      own["labels/" + name] = {static_cast<double>(count)};
    }
    for (const auto& [name, values] : outputs) {
      if (!name.starts_with(kMeanPrefix)) continue;
      for (const float value : values.ToFloats()) own[name].push_back(value);
    }
    if (scorer) scorer->Add(examples, batch, outputs, own);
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
  ForEachBatch(OverAll(dataset, "evaluating"), score, [&](const std::string& text) {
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
  for (const auto& [name, values] : tally) {
    if (!name.starts_with(kMeanPrefix)) continue;
    metrics.Set("eval_" + name.substr(kMeanPrefix.size()),
                Total(tally, name) / static_cast<double>(values.size()));
  }
  if (scorer) scorer->Finish(tally, metrics);
  if (scorer && report != nullptr) *report = scorer->Report(tally);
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
