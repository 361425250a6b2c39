#include "trainer/tasks/binary_labels.h"

#include <algorithm>
#include <cmath>

#include "amp/autocast.h"
#include "core/math/random.h"
#include "core/text.h"
#include "ops/ops.h"
#include "trainer/loop/runner.h"
#include "trainer/tasks/encoder_inputs.h"

namespace lockstep::trainer {
namespace {

bool SaysYes(double target) { return target >= 0.5; }

class BinaryScorer final : public Scorer {
 public:
  explicit BinaryScorer(const std::vector<std::string>& names) : names_(names) {}

  // Only the answers that are yes are tallied, as most are no.
  void Add(const std::vector<Example>& examples, const Batch& /*batch*/, const TensorMap& outputs,
           Tally& tally) const override {
    const std::vector<float> logits = outputs.at("logits").ToFloats();
    for (auto logit = logits.begin(); const Example& example : examples) {
      double& is_exact = tally["exact"].emplace_back(1);
      for (size_t id = 0; id < names_.size(); ++id, ++logit) {
        const bool predicted = *logit > 0;
        const bool gold = SaysYes(example.value.at(id));
        if (predicted) metrics::TallyClass("predicted", id, tally);
        if (gold) metrics::TallyClass("gold", id, tally);
        if (predicted && gold) metrics::TallyClass("right", id, tally);
        if (predicted != gold) is_exact = 0;
        if (names_.size() > 1) continue;
        tally["scores"].push_back(*logit);
        tally["relevant"].push_back(gold);
      }
    }
  }

  void Finish(const Tally& tally, Json& out) const override {
    const metrics::Classes classes = metrics::TalliedClasses(names_, tally);
    out.Set("eval_accuracy", Total(tally, "exact") / out["eval_samples"].AsDouble());
    metrics::SetRatios(metrics::Pooled(classes), "eval_", out);
    if (names_.size() > 1) return metrics::SetClassMetrics(classes, out);
    out.Set("eval_average_precision",
            metrics::AveragePrecision(tally.at("scores"), tally.at("relevant")));
  }

  std::string Report(const Tally& tally) const override {
    return metrics::ClassTable(metrics::TalliedClasses(names_, tally));
  }

 private:
  const std::vector<std::string>& names_;
};

}  // namespace

BinaryLabels::BinaryLabels(const TaskContext& context, const std::vector<std::string>& names)
    : Task(context), names_(names), weights_(context.flags, names) {
  Require(flags().label_smoothing_factor == 0,
          "--label_smoothing_factor has no effect on rows that have lists of labels");
}

double BinaryLabels::Probability(float logit) {
  return static_cast<float>(1 / (1 + std::exp(-static_cast<double>(logit))));
}

void BinaryLabels::Configure(Json& config) const {
  models::SetLabels(config, names_, /*regression=*/false);
  config.Set("problem_type", models::kMultiLabelProblem);
}

int64_t BinaryLabels::Stratum(const Example& example) const {
  uint64_t key = 0;
  for (const float target : example.value) key = FoldKey(key, SaysYes(target) ? 1 : 0);
  return static_cast<int64_t>(key);
}

void BinaryLabels::Study(const Dataset& training) {
  std::vector<int64_t> counts(names_.size());
  for (int64_t i = 0; i < training.size(); ++i) {
    const Example example = training[i];
    for (size_t id = 0; id < counts.size(); ++id) counts[id] += SaysYes(example.value[id]);
  }
  weights_.CountAmong(counts, training.size());
}

Batch BinaryLabels::Collate(const std::vector<Example>& examples,
                            std::span<const uint64_t> /*keys*/) const {
  Batch batch;
  AddEncoderInputs(context(), examples, context().pads_rows, batch);
  std::vector<float> targets;
  std::vector<float> weights;
  std::vector<float> counted;
  for (const Example& example : examples) {
    for (size_t id = 0; id < names_.size(); ++id) {
      targets.push_back(example.value.empty() ? 0 : example.value[id]);
      weights.push_back(SaysYes(targets.back()) ? weights_[id] : 1);
    }
    counted.push_back(example.value.empty() ? 0 : 1);
    batch.counts["label"] += std::ssize(example.value);
  }
  const Shape shape = {std::ssize(examples), std::ssize(names_)};
  batch.feed.Add("labels", Tensor::FromFloats(shape, targets), {"batch"});
  batch.feed.Add("counted", Tensor::FromFloats({shape[0], 1}, counted), {"batch"});
  weights_.AddTo(batch, shape, weights, {"batch"});
  return batch;
}

Json BinaryLabels::Show(const Example& example, uint64_t key) const {
  Json shown = Task::Show({.ids = example.ids, .type_ids = example.type_ids}, key);
  Json::Array targets;
  for (const float target : example.value) targets.push_back(Json::Parse(ShortestDigits(target)));
  shown.Set(targets.size() == 1 ? "labels" : "label",
            targets.size() == 1 ? targets[0] : Json(targets));
  return shown;
}

TensorMap BinaryLabels::Forward(const models::Network& model, const TensorMap& inputs) const {
  const Tensor logits = Logits(model.Forward(inputs));
  const amp::AutocastScope off({.dtype = DType::kF32});
  const Tensor losses = BinaryCrossEntropyWithLogits(logits, inputs.at("labels"));
  TensorMap outputs = {{absl::StrCat(kLossPrefix, "label"),
                        ClassWeights::Apply(losses, model, inputs) * inputs.at("counted")}};
  if (!model.training()) outputs.insert({{"logits", logits}, {"predictions", Greater(logits, 0)}});
  return outputs;
}

std::unique_ptr<Scorer> BinaryLabels::MakeScorer(Writer& /*writer*/) const {
  return std::make_unique<BinaryScorer>(names_);
}

Json::Array BinaryLabels::Predict(const std::vector<Example>& /*examples*/, const Batch& batch,
                                  Runner& forward, Writer& /*writer*/) const {
  const std::vector<float> logits = forward.Run(batch.feed).at("logits").ToFloats();
  Json::Array lines;
  for (size_t at = 0; at < logits.size(); at += names_.size()) {
    const std::span<const float> row(&logits[at], names_.size());
    lines.push_back(Answer(row));
    lines.back().Set("logits", Json::Array(row.begin(), row.end()));
  }
  return lines;
}

}  // namespace lockstep::trainer
