// A GLUE task as text to text, with T5's prompts and label words. Example::value holds the label.
#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "data/unicode.h"
#include "trainer/tasks/labels/labels.h"
#include "trainer/tasks/seq2seq.h"
#include "trainer/tasks/tasks.h"

namespace lockstep::trainer {
namespace {

class GlueAsText final : public Seq2Seq {
 public:
  explicit GlueAsText(const TaskContext& context)
      : Seq2Seq(context),
        glue_(*FindGlueTask(flags().task_name)),
        labels_(glue_.labels.empty() ? Labels::Scores() : Labels::Classes(context)) {
    // Enough for each label, and one token more to tell a longer text from it.
    for (const std::string& word :
         labels_.are_scores() ? std::vector<std::string>{"-0.00"} : labels_.names()) {
      longest_ = std::max(longest_, std::ssize(context.RequireTokenizer().Encode(word)) + 2);
    }
  }

  Json ReadingKey() const override { return labels_.Key(); }

  int64_t Stratum(const Example& example) const override { return labels_.Stratum(example); }

  int64_t Read(DataFile& file, Split split, const ExampleSink& add) const override {
    int64_t truncated = 0;
    labels_.Read(flags(), file, split, [&](const Row& row, std::optional<float> label) {
      if (!label) return add(Encode(Prompt(row), std::nullopt, truncated));
      Example example = Encode(Prompt(row), Word(*label), truncated);
      example.value = {*label};
      add(example);
    });
    return truncated;
  }

  std::unique_ptr<Scorer> MakeScorer(Writer& writer) const override {
    return std::make_unique<WordScorer>(*this, writer);
  }

  Json::Array Predict(const std::vector<Example>& examples, const Batch& batch, Runner& forward,
                      Writer& writer) const override {
    Json::Array lines = Seq2Seq::Predict(examples, batch, forward, writer);
    for (Json& line : lines) {
      const std::optional<double> value = ValueOf(line["text"].AsString());
      line.Set("label", !value ? Json()
                               : (labels_.are_scores() ? Json(*value)
                                                       : Json(Word(static_cast<float>(*value)))));
    }
    return lines;
  }

 private:
  class WordScorer final : public Scorer {
   public:
    WordScorer(const GlueAsText& task, Writer& writer) : task_(task), writer_(writer) {}

    void Add(const std::vector<Example>& examples, const Batch& /*batch*/,
             const TensorMap& /*outputs*/, Tally& tally) const override {
      const std::vector<Ids> generated = task_.Generate(examples, writer_);
      for (size_t i = 0; i < examples.size(); ++i) {
        const std::optional<double> value =
            task_.ValueOf(task_.context().RequireTokenizer().Decode(generated[i]));
        tally["gold"].push_back(examples[i].value.at(0));
        // Text that is no label counts as a wrong class, or as a score of zero.
        tally["predicted"].push_back(
            value.value_or(task_.labels_.are_scores() || tally["gold"].back() != 0 ? 0 : 1));
        tally["invalid"].push_back(!value);
      }
    }

    void Finish(const Tally& tally, Json& metrics) const override {
      task_.labels_.Score(tally.at("predicted"), tally.at("gold"), &task_.glue_, metrics);
      metrics.Set("eval_invalid", static_cast<int64_t>(Total(tally, "invalid")));
    }

    std::string Report(const Tally& tally) const override {
      return task_.labels_.Report(tally.at("predicted"), tally.at("gold"));
    }

   private:
    const GlueAsText& task_;
    Writer& writer_;
  };

  int64_t TargetLength() const override {
    return flags().max_target_length > 0 ? flags().max_target_length : longest_;
  }

  // As in "rte sentence1: ... sentence2: ...".
  std::string Prompt(const Row& row) const {
    std::vector<std::string> parts;
    for (const GlueTask::Field& field : glue_.fields) {
      parts.push_back(
          absl::StrCat(" ", field.t5_name, ": ",
                       row.Text(parts.empty() ? flags().text_column : flags().text_pair_column)));
    }
    if (glue_.t5_reverses) std::ranges::reverse(parts);
    return absl::StrCat(glue_.name, parts[0], parts.size() > 1 ? parts[1] : "");
  }

  // A score is rounded to a multiple of 0.2.
  std::string Word(float value) const {
    return labels_.are_scores() ? absl::StrFormat("%.1f", std::nearbyint(value * 5) / 5)
                                : labels_.names()[static_cast<size_t>(value)];
  }

  std::optional<double> ValueOf(std::string_view text) const {
    if (double score = 0; labels_.are_scores()) {
      return absl::SimpleAtod(text, &score) && std::isfinite(score) ? std::optional(score)
                                                                    : std::nullopt;
    }
    const auto found = std::ranges::find(labels_.names(), StripWhitespace(text));
    if (found == labels_.names().end()) return std::nullopt;
    return found - labels_.names().begin();
  }

  const GlueTask& glue_;
  Labels labels_;
  int64_t longest_ = 0;
};

}  // namespace

std::unique_ptr<Task> MakeGlueAsText(const TaskContext& context) {
  return std::make_unique<GlueAsText>(context);
}

}  // namespace lockstep::trainer
