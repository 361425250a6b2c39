// One logit that says how relevant a text is, usually to a query beside it.
#include "core/text.h"
#include "trainer/tasks/binary_labels.h"
#include "trainer/tasks/encoder_inputs.h"
#include "trainer/tasks/labels/labels.h"
#include "trainer/tasks/tasks.h"

namespace lockstep::trainer {
namespace {

class Reranking final : public BinaryLabels {
 public:
  explicit Reranking(const TaskContext& context) : BinaryLabels(context, {"relevant"}) {}

  void Configure(Json& config) const override {
    Require(
        context().command == kTrain || models::Config(config).Labels() == 1,
        "the task reranking needs a model with one output; first train it with --task=reranking");
    BinaryLabels::Configure(config);
  }

  int64_t Read(DataFile& file, Split split, const ExampleSink& add) const override {
    int64_t truncated = 0;
    Labels::Scores().Read(flags(), file, split, [&](const Row& row, std::optional<float> label) {
      Example example = ReadTexts(context(), row, truncated);
      if (label) {
        Require(*label >= 0 && *label <= 1, "the label ", ShortestDigits(*label),
                " is not from 0 to 1; scale the labels, or give --task=regression");
        example.value = {*label};
      }
      add(example);
    });
    return truncated;
  }

 private:
  Json Answer(std::span<const float> logits) const override {
    return Json::Object{{"label", logits[0] > 0 ? 1 : 0}, {"score", Probability(logits[0])}};
  }
};

}  // namespace

std::unique_ptr<Task> MakeReranking(const TaskContext& context) {
  return std::make_unique<Reranking>(context);
}

}  // namespace lockstep::trainer
