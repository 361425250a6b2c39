// Predicting each next token. A text file is one document, and so is each row of text. A document
// is cut into blocks, and no block spans two. A row with an answer is one example.
#include <algorithm>

#include "io/progress.h"
#include "ops/ops.h"
#include "trainer/loop/writer.h"
#include "trainer/spec.h"
#include "trainer/tasks/answers/answer_rows.h"
#include "trainer/tasks/batch_rows.h"
#include "trainer/tasks/tasks.h"

namespace lockstep::trainer {
namespace {

// The Example::value of a prompt that asks for an answer, as plain text or in a chat.
constexpr float kQuestion = 0;
constexpr float kTurn = 1;

class CausalLm final : public Task {
 public:
  using Task::Task;

  models::Head head() const override { return models::Head::kCausalLm; }

  int64_t Read(DataFile& file, Split split, const ExampleSink& add) const override {
    if (split == Split::kTest) return ReadPrompts(file, add);
    // A block of one token has nothing to predict.
    BlockCutter blocks(context().max_length, [&](Ids ids) {
      if (ids.size() > 1) add({.ids = std::move(ids)});
    });
    if (file.IsRunningText()) {
      const auto [before, after] = MarkersOf(context());
      blocks.Add(before);
      TokenizeFile(context(), file, std::bind_front(&BlockCutter::Add, &blocks));
      blocks.Add(after);
      blocks.Finish();
      return 0;
    }
    int64_t truncated = 0;
    RowKinds kinds(context(), file, split);
    file.ReadRows(kinds.Format(), [&](const Row& row) {
      if (const RowKind kind = kinds.Of(row); kind == RowKind::kTokenized) {
        AddInBlocks(*ReadTokenizedRow(context(), row, true), context().max_length, add);
      } else if (kind == RowKind::kText) {
        blocks.Add(EncodeRow(row, /*ends=*/flags().reading >= Reading::kStrict));
        blocks.Finish();
      } else {
        truncated += AddAnswerRow(context(), kind, row, file, add);
      }
    });
    return truncated;
  }

  Json Show(const Example& example, uint64_t key) const override {
    return Task::Show(
        {.ids = example.ids, .labels = example.labels.empty() ? example.ids : example.labels}, key);
  }

  Batch Collate(const std::vector<Example>& examples,
                std::span<const uint64_t> /*keys*/) const override {
    Batch batch;
    std::vector<Ids> ids;
    std::vector<Ids> labels;
    for (const Example& example : examples) {
      ids.push_back(example.ids);
      labels.push_back(NextTokenLabels(example));
    }
    BatchRows(batch, ids, context().pads_rows).AddLabels(labels);
    return batch;
  }

  TensorMap Forward(const models::Network& model, const TensorMap& inputs) const override {
    if (!context().pads_rows) return ScoreTokens(flags(), model, inputs);
    const TensorMap outputs = model.Forward(inputs);
    const Tensor& labels = inputs.at("labels");
    return TokenOutputs(flags(), model, Logits(outputs), labels,
                        OwnLoss(outputs, inputs, labels.shape()));
  }

  std::unique_ptr<Scorer> MakeScorer(Writer& /*writer*/) const override {
    return MakeLanguageModelScorer();
  }

  Json::Array Predict(const std::vector<Example>& examples, const Batch& /*batch*/, Runner& forward,
                      Writer& writer) const override {
    std::vector<Request> requests;
    for (const Example& prompt : examples) requests.push_back(RequestFor(prompt, writer));
    Json::Array lines;
    for (const auto& search : writer.generator().Run(std::move(requests))) {
      const Example& prompt = examples[lines.size()];
      const Ids& generated = search->generated();
      if (search->was_cut() && !prompt.value.empty() && !std::exchange(told_of_cut_, true))
        Note(absl::StrCat("At least one answer was cut off by --max_new_tokens=",
                          search->most_tokens()));
      Json& line = lines.emplace_back(TextLine(context(), generated));
      if (context().tokenizer && !IsTurn(prompt))
        line.Set("text", context().tokenizer->DecodeAfter(prompt.ids, generated));
      // A spec's own loss is no probability.
      if (!context().spec.loss)
        line.Set("score", ScoreOfAnswer(*this, Answered(prompt.ids, generated), forward));
    }
    return lines;
  }

 private:
  // With labels on the continuation alone. If it is too long for the model, it keeps its end.
  Example Answered(const Ids& prompt, const Ids& generated) const {
    Example example{.ids = prompt, .labels = Ids(prompt.size(), kIgnoreLabel)};
    for (Ids* field : {&example.ids, &example.labels}) {
      field->insert(field->end(), generated.begin(), generated.end());
      const int64_t excess = std::max<int64_t>(0, std::ssize(*field) - context().limits.positions);
      field->erase(field->begin(), field->begin() + excess);
    }
    // Nothing predicts the first token.
    if (!example.labels.empty()) example.labels[0] = kIgnoreLabel;
    return example;
  }

  // An empty text gets no end token, and so gives no example.
  Ids EncodeRow(const Row& row, bool ends) const {
    const Tokenizer& tokenizer = context().RequireTokenizer();
    const Ids text = tokenizer.Encode(row.Text(flags().text_column));
    Ids ids = tokenizer.Assemble(text, {}).ids;
    if (ends && !text.empty()) ids = WithEndToken(context(), std::move(ids));
    context().CheckIds(ids);
    return ids;
  }

  // A prompt that is too long keeps its end.
  int64_t ReadPrompts(DataFile& file, const ExampleSink& add) const {
    int64_t truncated = 0;
    RowKinds kinds(context(), file, Split::kTest);
    file.ReadRows(kinds.Format(), [&](const Row& row) {
      Example prompt;
      if (const RowKind kind = kinds.Of(row); kind == RowKind::kTokenized) {
        prompt.ids = ReadTokenizedRow(context(), row, true)->ids;
      } else if (kind == RowKind::kText) {
        prompt.ids = EncodeRow(row, /*ends=*/false);
        if (context().HasChatTemplate()) {
          file.Remark(
              "a text is continued as it is, without the model's chat template; to have it answer, "
              "give rows of 'messages', or use `lockstep chat`");
        }
      } else {
        Question question = ReadQuestion(context(), kind, row, file);
        prompt = {.ids = std::move(question.ids), .value = {question.is_chat ? kTurn : kQuestion}};
      }
      // Generation begins an empty prompt with the model's own first token, if it has one.
      if (prompt.ids.empty() && context().config["bos_token_id"].is_null()) throw EmptyText();
      const int64_t excess = std::max<int64_t>(0, std::ssize(prompt.ids) - context().max_length);
      truncated += excess > 0;
      prompt.ids.erase(prompt.ids.begin(), prompt.ids.begin() + excess);
      add(prompt);
    });
    return truncated;
  }

  // A text goes on for a while. An answer is meant to end by itself.
  Request RequestFor(const Example& prompt, Writer& writer) const {
    if (prompt.value.empty())
      return writer.RequestFor(prompt.ids, context().generation.max_new_tokens);
    Request request = writer.RequestFor(prompt.ids, kUsualAnswerLength);
    request.more_ends = AnswerEnds(context(), IsTurn(prompt));
    return request;
  }

  static bool IsTurn(const Example& prompt) { return prompt.value == std::vector{kTurn}; }

  mutable bool told_of_cut_ = false;
};

}  // namespace

std::unique_ptr<Task> MakeCausalLm(const TaskContext& context) {
  return std::make_unique<CausalLm>(context);
}

}  // namespace lockstep::trainer
