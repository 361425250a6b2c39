// Direct preference optimization (Rafailov et al., 2023), with the sigmoid loss.
//
// An example's `value` has the reference's log-probabilities of its two answers. They are zero
// until ReferenceScores has asked Predict for them.
#include "amp/autocast.h"
#include "ops/ops.h"
#include "trainer/loop/runner.h"
#include "trainer/tasks/answers/preference_rows.h"
#include "trainer/tasks/batch_rows.h"
#include "trainer/tasks/tasks.h"

namespace lockstep::trainer {
namespace {

class Dpo final : public Task {
 public:
  using Task::Task;

  models::Head head() const override { return models::Head::kCausalLm; }
  bool has_reference() const override { return true; }

  int64_t Read(DataFile& file, Split /*split*/, const ExampleSink& add) const override {
    return ReadPreferences(context(), file, add);
  }

  Example Longest() const override {
    Example side = Task::Longest();
    side.labels = side.ids;
    return JoinPair(side, side);
  }

  Json Show(const Example& pair, uint64_t key) const override {
    Json shown;
    const std::array<Example, 2> sides = SplitPair(pair);
    for (int side = 0; side < 2; ++side) {
      const Json fields = Task::Show(sides[side], key);
      for (const auto& [name, ids] : fields.AsObject())
        shown.Set(absl::StrCat(kAnswerColumns[side], "_", name), ids);
    }
    return shown;
  }

  Batch Collate(const std::vector<Example>& examples,
                std::span<const uint64_t> /*keys*/) const override {
    Batch batch;
    std::vector<Ids> ids;
    std::vector<Ids> labels;
    std::vector<Ids>
        slots[2];  // For each answer: the indices of its labels among those that count.
    int32_t labels_so_far = 0;
    std::vector<float> references[2];
    std::vector<float> counted;
    for (const Example& pair : examples) {
      const std::array<Example, 2> sides = SplitPair(pair);
      for (int side = 0; side < 2; ++side) {
        ids.push_back(sides[side].ids);
        labels.push_back(NextTokenLabels(sides[side]));
        for (int32_t& slot : slots[side].emplace_back(CountLabels({labels.back()})))
          slot = labels_so_far++;
        references[side].push_back(pair.value.empty() ? 0 : pair.value[side]);
      }
      counted.push_back(pair.ids.empty() ? 0 : 1);
      batch.counts["pairs"] += !pair.ids.empty();
    }
    BatchRows(batch, ids, /*padded=*/false).AddCountedLabels(labels);
    const auto add_floats = [&](const std::string& name, const std::vector<float>& values) {
      batch.feed.Add(name, Tensor::FromFloats({std::ssize(values)}, values), {"pairs"});
    };
    const int64_t width = std::max(WidthOf(slots[0]), WidthOf(slots[1]));
    for (int side = 0; side < 2; ++side) {
      const std::string name = kAnswerColumns[side];
      batch.feed.AddPadded(name + "_slots", slots[side], width, labels_so_far, "answer", "pairs");
      add_floats(name + "_reference", references[side]);
    }
    add_floats("counted", counted);
    return batch;
  }

  TensorMap Forward(const models::Network& model, const TensorMap& inputs) const override {
    const auto both = [&](const std::string& field) {
      return Concat({inputs.at(kAnswerColumns[0] + field), inputs.at(kAnswerColumns[1] + field)},
                    0);
    };
    const Tensor losses = model.Score(inputs).at("losses");

    // Sums of hundreds of nats are compared, which 16 bits could not tell apart.
    const amp::AutocastScope off({.dtype = DType::kF32});
    const Tensor& counted = inputs.at("counted");
    const Shape halves(2, counted.dim(0));
    // The slots past an answer's end name a zero, after all the losses.
    const Tensor table = Unsqueeze(Concat({losses, Zeros({1})}, 0), 1);
    const Tensor log_probs = -Sum(Embedding(table, both("_slots")), {1, 2});
    const Tensors rewards =
        lockstep::Split((log_probs - both("_reference")) * flags().beta, 0, halves);
    const Tensor margins = rewards[0] - rewards[1];
    TensorMap outputs = {{absl::StrCat(kLossPrefix, "pairs"),
                          BinaryCrossEntropyWithLogits(margins, counted) * counted}};

    // TRL's names. A pair that does not count has zeros in all.
    const auto report = [&](std::string_view name, const Tensor& values) {
      outputs[absl::StrCat(kMeanPrefix, name)] = values.Detach();
    };
    const Tensors own = lockstep::Split(log_probs.Detach(), 0, halves);
    for (int side = 0; side < 2; ++side) {
      report(absl::StrCat("logps/", kAnswerColumns[side]), own[side]);
      report(absl::StrCat("rewards/", kAnswerColumns[side]), rewards[side]);
    }
    report("rewards/margins", margins);
    report("rewards/accuracies", Cast(Greater(margins.Detach(), 0), DType::kF32));
    return outputs;
  }

  std::unique_ptr<Scorer> MakeScorer(Writer& /*writer*/) const override { return nullptr; }

  Json::Array Predict(const std::vector<Example>& examples, const Batch& batch, Runner& forward,
                      Writer& /*writer*/) const override {
    const TensorMap outputs = forward.Run(batch.feed);
    Json::Array lines(examples.size());
    for (const char* side : kAnswerColumns) {
      const std::vector<float> values =
          outputs.at(absl::StrCat(kMeanPrefix, "logps/", side)).ToFloats();
      for (size_t i = 0; i < lines.size(); ++i) lines[i].Set(side, values[i]);
    }
    return lines;
  }
};

}  // namespace

std::unique_ptr<Task> MakeDpo(const TaskContext& context) { return std::make_unique<Dpo>(context); }

}  // namespace lockstep::trainer
