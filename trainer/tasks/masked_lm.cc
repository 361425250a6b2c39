// Predicting hidden tokens. Text is cut into blocks, as for a causal model, and each is masked anew
// every epoch. A tokenized row with labels is taken as already masked.
#include <algorithm>

#include "ops/ops.h"
#include "trainer/loop/runner.h"
#include "trainer/tasks/masking.h"
#include "trainer/tasks/tasks.h"

namespace lockstep::trainer {
namespace {

class MaskedLm final : public Task {
 public:
  using Task::Task;

  models::Head head() const override { return models::Head::kMaskedLm; }

  int64_t Read(DataFile& file, Split split, const ExampleSink& add) const override {
    if (split == Split::kTest) return ReadCloze(file, add);
    const int64_t markers =
        context().tokenizer
            ? std::ssize(context().tokenizer->Assemble({}, {}, context().max_length).ids)
            : 0;
    BlockCutter blocks(context().max_length - markers, [&](Ids ids) {
      MaskToken(context());
      ids = context().RequireTokenizer().Assemble(std::move(ids), {}).ids;
      context().CheckIds(ids);
      add({.ids = std::move(ids)});
    });
    if (file.IsRunningText() && !flags().line_by_line) {
      TokenizeFile(context(), file, std::bind_front(&BlockCutter::Add, &blocks));
      blocks.Finish();
      return 0;
    }
    file.ReadRows({{flags().text_column}}, [&](const Row& row) {
      if (const auto example = ReadTokenizedRow(context(), row, true)) {
        if (example->labels.empty()) MaskToken(context());
        return AddInBlocks(*example, context().max_length, add);
      }
      blocks.Add(context().RequireTokenizer().Encode(row.Text(flags().text_column)));
      blocks.Finish();
    });
    return 0;
  }

  Batch Collate(const std::vector<Example>& examples,
                std::span<const uint64_t> keys) const override {
    std::vector<Example> masked;
    for (const Example& example : examples)
      masked.push_back(MaskedTokens(context(), example, 1, keys[masked.size()]));
    return CollateMasked(context(), masked);
  }

  Json Show(const Example& example, uint64_t key) const override {
    return Task::Show(MaskedTokens(context(), example, 1, key), key);
  }

  Example Longest() const override { return WithUsualShareOfLabels(flags(), Task::Longest()); }

  TensorMap Forward(const models::Network& model, const TensorMap& inputs) const override {
    return ScoreTokens(flags(), model, inputs);
  }

  std::unique_ptr<Scorer> MakeScorer(Writer& /*writer*/) const override {
    return MakeLanguageModelScorer();
  }

  Json::Array Predict(const std::vector<Example>& examples, const Batch& batch, Runner& forward,
                      Writer& /*writer*/) const override {
    const std::vector<int64_t> predictions = forward.Run(batch.feed).at("predictions").ToInts();
    auto next = predictions.begin();
    Json::Array lines;
    for (Example example : examples) {
      Ids filled = example.ids;
      for (size_t at = 0; at < filled.size(); ++at) {
        if (example.labels[at] != kIgnoreLabel)
          filled[at] = example.labels[at] = static_cast<int32_t>(*next++);
      }
      lines.push_back(TextLine(context(), filled));
      lines.back().Set("score", ScoreOfAnswer(*this, example, forward));
    }
    return lines;
  }

 private:
  // Rows whose mask tokens are to be filled in. Those positions get a label.
  int64_t ReadCloze(DataFile& file, const ExampleSink& add) const {
    const int32_t mask = MaskToken(context());
    int64_t truncated = 0;
    file.ReadRows({{flags().text_column}}, [&](const Row& row) {
      std::optional<Example> example = ReadTokenizedRow(context(), row, true);
      if (!example)
        example = EncodeText(context(), row.Text(flags().text_column), std::nullopt, truncated);
      truncated += Truncate(context(), *example, true);
      example->labels = example->ids;
      std::ranges::replace_if(
          example->labels, [&](int32_t id) { return id != mask; }, kIgnoreLabel);
      add(*example);
    });
    return truncated;
  }
};

}  // namespace

std::unique_ptr<Task> MakeMaskedLm(const TaskContext& context) {
  return std::make_unique<MaskedLm>(context);
}

}  // namespace lockstep::trainer
