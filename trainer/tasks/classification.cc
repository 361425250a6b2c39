// A class or a score for each sentence or sentence pair. Example::value holds it.
#include <algorithm>

#include "ops/ops.h"
#include "trainer/loop/runner.h"
#include "trainer/tasks/encoder_inputs.h"
#include "trainer/tasks/labels/class_weights.h"
#include "trainer/tasks/labels/labels.h"
#include "trainer/tasks/multi_label.h"
#include "trainer/tasks/tasks.h"

namespace lockstep::trainer {
namespace {

// Each row's likeliest class, or its score.
metrics::Values Predictions(const Labels& labels, const TensorMap& outputs) {
  const std::vector<float> values =
      outputs.at(labels.are_scores() ? "logits" : "predictions").ToFloats();
  return {values.begin(), values.end()};
}

class LabelScorer final : public Scorer {
 public:
  LabelScorer(const Labels& labels, const GlueTask* glue) : labels_(labels), glue_(glue) {}

  void Add(const std::vector<Example>& examples, const Batch& /*batch*/, const TensorMap& outputs,
           Tally& tally) const override {
    std::ranges::copy(Predictions(labels_, outputs), std::back_inserter(tally["predicted"]));
    for (const Example& example : examples) tally["gold"].push_back(example.value.at(0));
  }

  void Finish(const Tally& tally, Json& metrics) const override {
    labels_.Score(tally.at("predicted"), tally.at("gold"), glue_, metrics);
  }

  std::string Report(const Tally& tally) const override {
    return labels_.Report(tally.at("predicted"), tally.at("gold"));
  }

 private:
  const Labels& labels_;
  const GlueTask* glue_;
};

class Classification final : public Task {
 public:
  Classification(const TaskContext& context, Labels labels)
      : Task(context), labels_(std::move(labels)), weights_(flags(), labels_.names()) {}

  models::Head head() const override { return models::Head::kClassifier; }

  void Configure(Json& config) const override {
    const std::string problem = config.String("problem_type", "");
    Require(context().command == kTrain ||
                (problem != models::kMultiLabelProblem &&
                 (problem != "regression" || models::Config(config).Labels() == 1)),
            "\"problem_type\": \"", problem,
            "\": a model with several outputs of that kind is not supported by the task ",
            flags().task);
    labels_.Configure(config);
  }

  std::string NoteOnHead(bool is_new) const override { return labels_.NoteOnHead(is_new); }

  Json ReadingKey() const override { return labels_.Key(); }

  int64_t Read(DataFile& file, Split split, const ExampleSink& add) const override {
    int64_t truncated = 0;
    labels_.Read(flags(), file, split, [&](const Row& row, std::optional<float> label) {
      Example example = ReadTexts(context(), row, truncated);
      if (label) example.value = {*label};
      add(example);
    });
    return truncated;
  }

  int64_t Stratum(const Example& example) const override { return labels_.Stratum(example); }

  void Study(const Dataset& training) override {
    if (labels_.are_scores()) return;
    std::vector<int64_t> counts(labels_.names().size());
    for (int64_t i = 0; i < training.size(); ++i) ++counts[Stratum(training[i])];
    weights_.Count(counts, "rows");
  }

  Batch Collate(const std::vector<Example>& examples,
                std::span<const uint64_t> /*keys*/) const override {
    Batch batch;
    AddEncoderInputs(context(), examples, context().pads_rows, batch);
    std::vector<float> values;
    std::vector<float> counted;
    std::vector<float> weights;
    for (const Example& example : examples) {
      values.push_back(example.value.empty() ? 0 : example.value[0]);
      counted.push_back(example.value.empty() ? 0 : 1);
      if (!labels_.are_scores()) weights.push_back(weights_[static_cast<size_t>(values.back())]);
      batch.counts["label"] += std::ssize(example.value);
    }
    batch.feed.Add("labels", Tensor::FromFloats({std::ssize(values)}, values), {"batch"});
    batch.feed.Add("counted", Tensor::FromFloats({std::ssize(values)}, counted), {"batch"});
    weights_.AddTo(batch, {std::ssize(weights)}, weights, {"batch"});
    return batch;
  }

  TensorMap Forward(const models::Network& model, const TensorMap& inputs) const override {
    const TensorMap given = model.Forward(inputs);
    const Tensor& logits = Logits(given);
    TensorMap batch = inputs;
    Tensor& labels = batch.at("labels");
    if (!labels_.are_scores()) labels = Cast(labels, DType::kI64);
    Tensor losses = OwnLoss(given, batch, labels.shape());
    if (!losses.defined())
      losses = labels_.are_scores() ? SquaredError(Reshape(logits, labels.shape()), labels)
                                    : SmoothedLoss(flags(), logits, labels);
    losses = ClassWeights::Apply(losses, model, inputs);
    TensorMap outputs = {{absl::StrCat(kLossPrefix, "label"), losses * inputs.at("counted")}};
    if (!model.training()) outputs.insert({{"logits", logits}, {"predictions", ArgMax(logits)}});
    return outputs;
  }

  std::unique_ptr<Scorer> MakeScorer(Writer& /*writer*/) const override {
    return std::make_unique<LabelScorer>(labels_, FindGlueTask(flags().task_name));
  }

  Json::Array Predict(const std::vector<Example>& /*examples*/, const Batch& batch, Runner& forward,
                      Writer& /*writer*/) const override {
    const TensorMap outputs = forward.Run(batch.feed);
    const std::vector<float> logits = outputs.at("logits").ToFloats();
    const int64_t width = outputs.at("logits").dim(1).value();
    Json::Array lines;
    for (const double value : Predictions(labels_, outputs)) {
      const auto first = logits.begin() + std::ssize(lines) * width;
      const Json label =
          labels_.are_scores() ? Json(value) : Json(labels_.names()[static_cast<size_t>(value)]);
      const double score = labels_.are_scores() ? value : TopProbability({first, first + width});
      lines.emplace_back(Json::Object{
          {"label", label}, {"score", score}, {"logits", Json::Array(first, first + width)}});
    }
    return lines;
  }

 private:
  Labels labels_;
  ClassWeights weights_;
};

}  // namespace

std::unique_ptr<Task> MakeClassification(const TaskContext& context) {
  if (HasSeveralLabels(context)) return MakeMultiLabel(context);
  return std::make_unique<Classification>(context, Labels::Classes(context));
}

std::unique_ptr<Task> MakeRegression(const TaskContext& context) {
  return std::make_unique<Classification>(context, Labels::Scores());
}

}  // namespace lockstep::trainer
