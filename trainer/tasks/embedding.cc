// A vector for each text, trained with in-batch negatives: among the micro-batch's positives and
// negatives, each anchor must pick its own positive. sentence-transformers calls this loss
// MultipleNegativesRankingLoss.
//
// An example has its texts' ids end to end, and their lengths in `word_starts`.
#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "amp/autocast.h"
#include "data/files/list_cell.h"
#include "data/unicode.h"
#include "models/heads/pooling.h"
#include "ops/ops.h"
#include "trainer/loop/runner.h"
#include "trainer/tasks/encoder_inputs.h"
#include "trainer/tasks/tasks.h"

namespace lockstep::trainer {
namespace {

std::vector<Example> TextsIn(const Example& example) {
  std::vector<Example> texts;
  for (auto next = example.ids.begin(); const int32_t length : example.word_starts) {
    texts.push_back({.ids = {next, next + length}});
    next += length;
  }
  return texts;
}

class RankScorer final : public AccuracyScorer {
 public:
  void Add(const std::vector<Example>& examples, const Batch& batch, const TensorMap& outputs,
           Tally& tally) const override {
    AccuracyScorer::Add(examples, batch, outputs, tally);
    const std::vector<float> scores = outputs.at("logits").ToFloats();
    const size_t candidates = scores.size() / examples.size();
    for (size_t i = 0, negative = examples.size(); i < examples.size(); ++i) {
      const float* const row = &scores[i * candidates];
      for (size_t text = 2; text < examples[i].word_starts.size(); ++text)
        tally["triples"].push_back(row[i] > row[negative++]);
    }
  }

  void Finish(const Tally& tally, Json& out) const override {
    AccuracyScorer::Finish(tally, out);
    if (!tally.contains("triples")) return;
    out.Set("eval_cosine_accuracy",
            Total(tally, "triples") / static_cast<double>(tally.at("triples").size()));
  }
};

class TextEmbedding final : public Task {
 public:
  using Task::Task;

  models::Head head() const override { return models::Head::kEmbedding; }

  void Configure(Json& config) const override {
    Json settings = config[models::kEmbeddingKey];
    settings.Set("max_seq_length", context().max_length);
    config.Set(models::kEmbeddingKey, std::move(settings));
  }

  int64_t Read(DataFile& file, Split split, const ExampleSink& add) const override {
    const DataFlags& names = flags();
    RowFormat format{{names.text_column}};
    if (split != Split::kTest) {
      Require(
          !names.text_pair_column.empty(), file.path(),
          ": the task embedding needs pairs of texts that match; name their columns 'anchor' and "
          "'positive', or give --text_column and --text_pair_column. For another task, such as "
          "masked_lm, give --task");
      format.columns.push_back(names.text_pair_column);
      if (!names.negative_column.empty()) format.columns.push_back(names.negative_column);
    }
    int64_t truncated = 0;
    file.ReadRows(format, [&](const Row& row) {
      Example example;
      int64_t cuts = 0;
      for (const std::string& text : TextsOfRow(file, row, format.columns)) {
        // sentence-transformers strips each text too.
        const std::string stripped(StripWhitespace(text));
        if (stripped.empty()) throw EmptyText();
        const Ids ids = EncodeText(context(), stripped, std::nullopt, cuts).ids;
        example.ids.insert(example.ids.end(), ids.begin(), ids.end());
        example.word_starts.push_back(static_cast<int32_t>(ids.size()));
      }
      truncated += cuts > 0;
      add(example);
    });
    return truncated;
  }

  Json Show(const Example& example, uint64_t /*key*/) const override {
    Json shown;
    for (size_t i = 0; const Example& text : TextsIn(example)) {
      const std::string role = i == 0   ? "anchor"
                               : i == 1 ? "positive"
                                        : absl::StrCat("negative_", i - 1);
      shown.Set(role + "_input_ids", Json::Array(text.ids.begin(), text.ids.end()));
      ++i;
    }
    return shown;
  }

  Example Longest() const override {
    const size_t texts = flags().negative_column.empty() ? 2 : 3;
    return {.ids = Ids(texts * context().max_length),
            .word_starts = Ids(texts, static_cast<int32_t>(context().max_length))};
  }

  // The candidates are the positives and then the negatives. A lone text is its own positive.
  Batch Collate(const std::vector<Example>& examples,
                std::span<const uint64_t> /*keys*/) const override {
    Batch batch;
    std::vector<Example> texts;
    std::vector<int64_t> anchors;
    std::vector<int64_t> candidates;
    std::vector<int64_t> negatives;
    std::vector<int64_t> labels;
    for (const Example& example : examples) {
      const std::vector<Example> own =
          example.ids.empty() ? std::vector{example} : TextsIn(example);
      labels.push_back(example.ids.empty() ? kIgnoreLabel : std::ssize(anchors));
      anchors.push_back(std::ssize(texts));
      candidates.push_back(std::ssize(texts) + (own.size() > 1));
      for (int64_t i = 2; i < std::ssize(own); ++i) negatives.push_back(std::ssize(texts) + i);
      texts.insert(texts.end(), own.begin(), own.end());
      batch.counts["pairs"] += !example.ids.empty();
    }
    candidates.insert(candidates.end(), negatives.begin(), negatives.end());
    AddEncoderInputs(context(), texts, context().pads_rows, batch);
    const auto add = [&](const char* name, const std::vector<int64_t>& values, const char* length) {
      batch.feed.Add(name, Tensor::FromInts({std::ssize(values)}, values), {length});
    };
    add("anchors", anchors, "pairs");
    add("labels", labels, "pairs");
    add("candidates", candidates, "candidates");
    return batch;
  }

  TensorMap Forward(const models::Network& model, const TensorMap& inputs) const override {
    const Tensor embeddings = model.Forward(inputs).at("embeddings");
    // The cosines are close together, and 16 bits could not tell them apart.
    const amp::AutocastScope off({.dtype = DType::kF32});
    const Tensor units = models::Normalized(embeddings);
    const Tensor logits = MatMul(Embedding(units, inputs.at("anchors")),
                                 Transpose(Embedding(units, inputs.at("candidates")))) *
                          flags().similarity_scale;
    TensorMap outputs = {
        {absl::StrCat(kLossPrefix, "pairs"), CrossEntropy(logits, inputs.at("labels"))}};
    if (!model.training())
      outputs.insert(
          {{"embeddings", embeddings}, {"logits", logits}, {"predictions", ArgMax(logits)}});
    return outputs;
  }

  std::unique_ptr<Scorer> MakeScorer(Writer& /*writer*/) const override {
    return std::make_unique<RankScorer>();
  }

  Json::Array Predict(const std::vector<Example>& examples, const Batch& batch, Runner& forward,
                      Writer& /*writer*/) const override {
    const std::vector<float> values = forward.Run(batch.feed).at("embeddings").ToFloats();
    const int64_t width = std::ssize(values) / std::ssize(examples);
    Json::Array lines;
    for (auto row = values.begin(); row != values.end(); row += width)
      lines.emplace_back(Json::Object{{"embedding", Json::Array(row, row + width)}});
    return lines;
  }

 private:
  // A cell may hold a list of texts, or nothing.
  static std::vector<std::string> TextsInCell(const Row& row, const std::string& column) {
    const Json& field = row.Find(column);
    if (field.is_null() || field == Json("")) return {};
    const std::optional<Json::Array> list = ListIn(field);
    const bool is_list =
        list && (field.Is<Json::Array>() || std::ranges::all_of(*list, &Json::Is<std::string>));
    if (!is_list) return {row.Text(column)};
    std::vector<std::string> texts;
    for (const Json& item : *list)
      texts.push_back(WithContext(column, [&] { return item.AsString(); }));
    return texts;
  }

  static std::vector<std::string> TextsOfRow(DataFile& file, const Row& row,
                                             const std::vector<std::string>& columns) {
    std::vector<std::string> texts = {row.Text(columns[0])};
    if (columns.size() == 1) return texts;
    row.Get(columns[1]);
    const std::vector<std::string> positives = TextsInCell(row, columns[1]);
    if (positives.size() > 1) file.Report(row.line(), "used with only the first of its positives");
    texts.push_back(positives.empty() ? "" : positives[0]);
    if (columns.size() == 2) return texts;
    std::ranges::copy(TextsInCell(row, columns[2]), std::back_inserter(texts));
    // As in negative_1, negative_2 and so on.
    const std::string stem = absl::StrCat(absl::StripSuffix(columns[2], "_1"), "_");
    for (const auto& [name, value] : row.fields()) {
      if (int number = 0; name.starts_with(stem) &&
                          absl::SimpleAtoi(name.substr(stem.size()), &number) && name != columns[2])
        std::ranges::copy(TextsInCell(row, name), std::back_inserter(texts));
    }
    return texts;
  }
};

}  // namespace

std::unique_ptr<Task> MakeEmbedding(const TaskContext& context) {
  return std::make_unique<TextEmbedding>(context);
}

}  // namespace lockstep::trainer
