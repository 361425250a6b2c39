// Text to text. Example::labels holds the target. For validation, Example::word_starts holds the
// bytes of its text too, since tokens may have lost some of it.
#pragma once

#include "trainer/tasks/encoder_inputs.h"

namespace lockstep::trainer {

class Seq2Seq : public Task {
 public:
  using Task::Task;

  models::Head head() const final { return models::Head::kSeq2Seq; }
  int64_t Read(DataFile& file, Split split, const ExampleSink& add) const override;
  Batch Collate(const std::vector<Example>& examples, std::span<const uint64_t> keys) const final;
  Example Longest() const final {
    return {.ids = Task::Longest().ids, .labels = Ids(TargetLength())};
  }
  TensorMap Forward(const models::Network& model, const TensorMap& inputs) const final;
  std::unique_ptr<Scorer> MakeScorer(Writer& writer) const override;
  Json::Array Predict(const std::vector<Example>& examples, const Batch& batch, Runner& forward,
                      Writer& writer) const override;

  // The greedy output for each example.
  std::vector<Ids> Generate(const std::vector<Example>& examples, Writer& writer) const;

 protected:
  // The most tokens of a target, with its end token.
  virtual int64_t TargetLength() const;

  // Counts a row once, whether its source or its target is cut.
  Example Encode(const std::string& source, const std::optional<std::string>& target,
                 int64_t& truncated) const;
};

}  // namespace lockstep::trainer
