// What the tasks that predict tokens share: reading running text, and scoring.
#pragma once

#include "trainer/tasks/task.h"

namespace lockstep::trainer {

using Ids = std::vector<int32_t>;

// Sends the ids of a whole text file, with no special tokens, in consecutive pieces.
void TokenizeFile(const TaskContext& context, const DataFile& file,
                  const std::function<void(const Ids&)>& add);

// The special tokens that the tokenizer puts before and after a text.
std::pair<Ids, Ids> MarkersOf(const TaskContext& context);

// What ends a text: the tokenizer's end token, or else the first "eos_token_id" of config.json.
std::optional<int32_t> EndToken(const TaskContext& context);

// Adds that token, unless `ids` end in it.
Ids WithEndToken(const TaskContext& context, Ids ids);

// What ends an answer: that token, and in a chat the token that ends the assistant's turn.
Ids AnswerEnds(const TaskContext& context, bool is_chat);

// Cuts a stream of ids into blocks of one length. The last may be shorter.
class BlockCutter {
 public:
  BlockCutter(int64_t length, std::function<void(Ids)> emit)
      : length_(length), emit_(std::move(emit)) {}

  void Add(std::span<const int32_t> ids);
  void Finish();

 private:
  int64_t length_;
  std::function<void(Ids)> emit_;
  Ids block_;
};

// A row that has "input_ids", with its "labels" if it has them. Padding that an "attention_mask"
// marks is removed. Unset for any other row.
std::optional<Example> ReadTokenizedRow(const TaskContext& context, const Row& row,
                                        bool labels_align);

// Sends a tokenized row in parts of at most `length`.
void AddInBlocks(const Example& whole, int64_t length, const ExampleSink& add);

// A prediction: {"text": ...}, or {"output_ids": ...} if there is no tokenizer.
Json TextLine(const TaskContext& context, const Ids& ids);

// How likely the model finds the labels of `answered`, which are its own answer: the geometric mean
// of their probabilities. Null if it has none.
Json ScoreOfAnswer(const Task& task, const Example& answered, Runner& forward);

// Shifted, so that position i has the label of token i + 1. Without labels, every token counts.
Ids NextTokenLabels(const Example& example);

int64_t CountLabels(const std::vector<Ids>& rows);

// The loss term "tokens", and outside training the likeliest tokens as "predictions", from what
// Network::Score gave. Its other outputs stay.
TensorMap TokenOutputs(TensorMap scores);

// The same from logits. `losses` replaces SmoothedLoss.
TensorMap TokenOutputs(const DataFlags& flags, const models::Network& model, const Tensor& logits,
                       const Tensor& labels, const Tensor& losses = {});

// The same for the "labels" at "label_positions". Only label smoothing needs their whole logits.
TensorMap ScoreTokens(const DataFlags& flags, const models::Network& model,
                      const TensorMap& inputs);

// The cross-entropy, with --label_smoothing_factor.
Tensor SmoothedLoss(const DataFlags& flags, const Tensor& logits, const Tensor& labels);

// The share of `labels` that `predictions` get right, as `metric`.
class AccuracyScorer : public Scorer {
 public:
  explicit AccuracyScorer(std::string metric = "eval_accuracy", std::string labels = "labels",
                          std::string predictions = "predictions")
      : metric_(std::move(metric)),
        labels_(std::move(labels)),
        predictions_(std::move(predictions)) {}

  void Add(const std::vector<Example>& examples, const Batch& batch, const TensorMap& outputs,
           Tally& tally) const override;
  void Finish(const Tally& tally, Json& metrics) const override;

 private:
  std::string metric_;
  std::string labels_;
  std::string predictions_;
};

// Gives "eval_accuracy" and "eval_perplexity".
std::unique_ptr<Scorer> MakeLanguageModelScorer();

}  // namespace lockstep::trainer
