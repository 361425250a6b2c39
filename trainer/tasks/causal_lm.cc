// Predicting each next token. A text file is one document, and so is each row of any other file.
// A document is cut into blocks, and no block spans two.
#include <algorithm>

#include "ops/ops.h"
#include "runtime/generator.h"
#include "trainer/tasks/tasks.h"
#include "trainer/tasks/token_rows.h"

namespace lockstep::trainer {
namespace {

class CausalLm final : public Task {
 public:
  using Task::Task;

  models::Head head() const override { return models::Head::kCausalLm; }

  int64_t Read(const std::string& path, Split split, const ExampleSink& add) const override {
    if (split == Split::kTest) return ReadPrompts(path, add);
    // A block of one token has nothing to predict.
    BlockCutter blocks(context().max_length, [&](Ids ids) {
      if (ids.size() > 1) add({.ids = std::move(ids)});
    });
    if (IsTextFile(path)) {
      const auto [before, after] = Markers();
      blocks.Add(before);
      TokenizeFile(context(), path, std::bind_front(&BlockCutter::Add, &blocks));
      blocks.Add(after);
      blocks.Finish();
      return 0;
    }
    ReadRows(path, {{options().text_column}}, [&](const Row& row) {
      if (const auto example = ReadTokenizedRow(context(), row, true)) {
        return AddInBlocks(*example, context().max_length, add);
      }
      blocks.Add(EncodeRow(row));
      blocks.Finish();
    });
    return 0;
  }

  Batch Collate(const std::vector<Example>& examples,
                std::span<const uint64_t> /*keys*/) const override {
    Batch batch;
    std::vector<Ids> ids;
    std::vector<Ids> labels;  // Shifted: position i has the label of token i + 1.
    for (const Example& example : examples) {
      const Ids& targets = example.labels.empty() ? example.ids : example.labels;
      ids.push_back(example.ids);
      labels.emplace_back(targets.begin() + (targets.empty() ? 0 : 1), targets.end());
      batch.tokens += std::ssize(example.ids);
    }
    batch.feed.AddPadded("input_ids", ids, WidthOf(ids), 0, "seq");
    batch.feed.AddPadded("labels", labels, WidthOf(ids), kIgnoreLabel, "seq");
    batch.counts["tokens"] = CountLabels(labels);
    return batch;
  }

  TensorMap Forward(const models::Model& model, const TensorMap& inputs) const override {
    const TensorMap outputs = model.Forward(inputs);
    const Tensor& labels = inputs.at("labels");
    return TokenOutputs(model, "tokens", Logits(outputs), labels,
                        OwnLoss(outputs, inputs, labels.shape()));
  }

  std::unique_ptr<Scorer> MakeScorer(Generator& /*generator*/) const override {
    return MakeLanguageModelScorer();
  }

  Json::Array Predict(const std::vector<Example>& examples, const Batch& /*batch*/,
                      Runner& /*forward*/, Generator& generator) const override {
    Json::Array lines;
    for (const Example& prompt : examples) {
      const Ids generated = generator.Continue(prompt.ids, {options().max_new_tokens});
      Json& line = lines.emplace_back(TextLine(context(), generated));
      if (context().tokenizer)
        line.Set("text", TextAfter(*context().tokenizer, prompt.ids, generated));
    }
    return lines;
  }

 private:
  // The special tokens that the tokenizer puts before and after a text.
  std::pair<Ids, Ids> Markers() const {
    const Ids ids = context().RequireTokenizer().Assemble({-1}, {}).ids;
    const auto text = std::ranges::find(ids, -1);
    Require(text != ids.end(), "the tokenizer's template has no place for the text");
    return {{ids.begin(), text}, {text + 1, ids.end()}};
  }

  Ids EncodeRow(const Row& row) const {
    const Tokenizer& tokenizer = context().RequireTokenizer();
    Ids ids = tokenizer.Assemble(tokenizer.Encode(row.Text(options().text_column)), {}).ids;
    context().CheckIds(ids);
    return ids;
  }

  // A prompt that is too long keeps its end.
  int64_t ReadPrompts(const std::string& path, const ExampleSink& add) const {
    int64_t truncated = 0;
    ReadRows(path, {{options().text_column}}, [&](const Row& row) {
      const std::optional<Example> tokenized = ReadTokenizedRow(context(), row, true);
      const Ids ids = tokenized ? tokenized->ids : EncodeRow(row);
      truncated += std::ssize(ids) > context().max_length;
      add({.ids = {ids.end() - std::min(std::ssize(ids), context().max_length), ids.end()}});
    });
    return truncated;
  }
};

}  // namespace

std::unique_ptr<Task> MakeCausalLm(const TaskContext& context) {
  return std::make_unique<CausalLm>(context);
}

}  // namespace lockstep::trainer
