// ERNIE pre-training: masked spans of whole words, and whether a passage's halves were swapped.
//
// A tokenized row with labels is taken as already masked, and its "label" as the order: 1 for
// swapped. Example::value holds that.
#include <algorithm>

#include "absl/strings/str_split.h"
#include "core/math/random.h"
#include "ops/ops.h"
#include "trainer/tasks/masking.h"
#include "trainer/tasks/passages.h"
#include "trainer/tasks/tasks.h"

namespace lockstep::trainer {
namespace {

constexpr int kLongestSpan = 3;

class PretrainingScorer final : public AccuracyScorer {
  void Add(const std::vector<Example>& examples, const Batch& batch, const TensorMap& outputs,
           Tally& tally) const override {
    AccuracyScorer::Add(examples, batch, outputs, tally);
    order_.Add(examples, batch, outputs, tally);
  }

  void Finish(const Tally& tally, Json& metrics) const override {
    AccuracyScorer::Finish(tally, metrics);
    order_.Finish(tally, metrics);
  }

  AccuracyScorer order_{"eval_order_accuracy", "order_labels", "order_predictions"};
};

class ErniePretrain final : public Task {
 public:
  using Task::Task;

  models::Head head() const override { return models::Head::kPretraining; }

  int64_t Read(DataFile& file, Split /*split*/, const ExampleSink& add) const override {
    PassageCutter passages(context(), [&](const Example& passage) {
      MaskToken(context());
      add(passage);
    });
    if (file.IsRunningText()) {
      LineReader reader = file.Lines();
      for (std::string line; reader.Next(line);)
        WithContext(Location(file.path(), reader.number()), [&] { passages.AddLine(line); });
      passages.EndDocument();
      return 0;
    }
    int64_t truncated = 0;
    file.ReadRows({{flags().text_column}}, [&](const Row& row) {
      std::optional<Example> example = ReadTokenizedRow(context(), row, true);
      if (!example) {
        for (const std::string_view line : absl::StrSplit(row.Text(flags().text_column), '\n'))
          passages.AddLine(line);
        return passages.EndDocument();
      }
      if (example->labels.empty()) MaskToken(context());
      if (const Json& order =
              row.Find(row.Find("next_sentence_label").is_null() ? flags().label_column
                                                                 : "next_sentence_label");
          !order.is_null()) {
        Require(order == Json(0) || order == Json(1), "the order label must be 0 or 1");
        example->value = {static_cast<float>(order.AsInt())};
      }
      truncated += Truncate(context(), *example, true);
      add(*example);
    });
    return truncated;
  }

  Batch Collate(const std::vector<Example>& examples,
                std::span<const uint64_t> keys) const override {
    std::vector<Example> masked;
    std::vector<int64_t> orders;
    for (const Example& example : examples) {
      masked.push_back(Masked(example, keys[masked.size()]));
      orders.push_back(masked.back().value.empty() ? kIgnoreLabel
                                                   : static_cast<int64_t>(masked.back().value[0]));
    }
    Batch batch = CollateMasked(context(), masked);
    batch.counts["order"] = std::ssize(orders) - std::ranges::count(orders, kIgnoreLabel);
    batch.feed.Add("order_labels", Tensor::FromInts({std::ssize(orders)}, orders), {"batch"});
    return batch;
  }

  Json Show(const Example& example, uint64_t key) const override {
    return Task::Show(Masked(example, key), key);
  }

  Example Longest() const override { return WithUsualShareOfLabels(flags(), Task::Longest()); }

  TensorMap Forward(const models::Network& model, const TensorMap& inputs) const override {
    TensorMap outputs = TokenOutputs(model.Score(inputs));
    const Tensor logits = outputs.extract("order_logits").mapped();
    outputs[absl::StrCat(kLossPrefix, "order")] = CrossEntropy(logits, inputs.at("order_labels"));
    if (!model.training()) outputs["order_predictions"] = ArgMax(logits);
    return outputs;
  }

  std::unique_ptr<Scorer> MakeScorer(Writer& /*writer*/) const override {
    return std::make_unique<PretrainingScorer>();
  }

  Json::Array Predict(const std::vector<Example>& /*examples*/, const Batch& /*batch*/,
                      Runner& /*forward*/, Writer& /*writer*/) const override {
    Fail("pre-training has nothing to predict; use --task=masked_lm to fill in masks");
  }

 private:
  Example Masked(const Example& example, uint64_t key) const {
    return example.word_starts.empty() ? MaskedTokens(context(), example, kLongestSpan, key)
                                       : Arrange(example, key);
  }

  // Puts a passage's halves in one order or the other, between special tokens, and masks it.
  Example Arrange(const Example& passage, uint64_t key) const {
    const int32_t cut = passage.word_starts[0];
    const auto size = static_cast<int32_t>(passage.ids.size());
    const bool swapped = cut < size && UniformAt(FoldKey(key, "swap"), 0) < 0.5;
    // Each token stands in as -1 - its position, which shows where the template puts it.
    Ids halves[2];
    for (int32_t at = 0; at < size; ++at) halves[(at >= cut) != swapped].push_back(-1 - at);
    const Encoding encoding = context().RequireTokenizer().Assemble(halves[0], halves[1]);
    Example example{encoding.ids, context().limits.token_types < 2 ? Ids() : encoding.type_ids};
    if (cut < size) example.value = {swapped ? 1.0F : 0.0F};
    std::vector<Word> words;
    for (int32_t at = 0; at < std::ssize(example.ids); ++at) {
      if (example.ids[at] >= 0) continue;
      const int32_t source = -1 - example.ids[at];
      example.ids[at] = passage.ids[source];
      if (std::binary_search(passage.word_starts.begin() + 1, passage.word_starts.end(), source))
        words.push_back({at, at});
      ++words.back().end;
    }
    MaskWords(context(), words, kLongestSpan, key, example);
    return example;
  }
};

}  // namespace

std::unique_ptr<Task> MakeErniePretrain(const TaskContext& context) {
  return std::make_unique<ErniePretrain>(context);
}

}  // namespace lockstep::trainer
