#include "trainer/tasks/seq2seq.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "data/unicode.h"
#include "ops/ops.h"
#include "trainer/loop/writer.h"
#include "trainer/setup/unknown_tokens.h"
#include "trainer/tasks/scoring/text_overlap.h"
#include "trainer/tasks/tasks.h"

namespace lockstep::trainer {
namespace {

constexpr int64_t kDefaultTargetLength = 128;

// Such a text is not what its own tokens decode to.
bool HasSpecialTokens(const Tokenizer& tokenizer, const std::string& text) {
  return std::ranges::any_of(tokenizer.Encode(text),
                             [&](int32_t id) { return tokenizer.IsSpecial(id); });
}

std::string WithoutSpaces(std::string_view text) {
  return absl::StrReplaceAll(StripWhitespace(text), {{" ", ""}});
}

// How near generated text comes to the targets, beside the share of their tokens that the model
// predicts from the right tokens before.
class GeneratedTextScorer final : public AccuracyScorer {
 public:
  GeneratedTextScorer(const Seq2Seq& task, const std::optional<Tokenizer>& tokenizer,
                      Writer& writer)
      : AccuracyScorer("eval_token_accuracy"),
        task_(task),
        tokenizer_(tokenizer),
        writer_(writer) {}

  void Add(const std::vector<Example>& examples, const Batch& batch, const TensorMap& outputs,
           Tally& tally) const override {
    AccuracyScorer::Add(examples, batch, outputs, tally);
    const std::vector<Ids> generated = task_.Generate(examples, writer_);
    for (size_t i = 0; i < examples.size(); ++i) {
      Ids target = examples[i].labels;
      std::erase_if(target,
                    [&](int32_t id) { return id == kIgnoreLabel || writer_.generator().Ends(id); });
      const std::string written(examples[i].word_starts.begin(), examples[i].word_starts.end());
      tally["exact"].push_back(Matches(generated[i], target, written));
      tally["length"].push_back(static_cast<double>(generated[i].size()));
      metrics::AddOverlap(TextOf(generated[i]), written.empty() ? TextOf(target) : written, tally);
    }
  }

  void Finish(const Tally& tally, Json& metrics) const override {
    AccuracyScorer::Finish(tally, metrics);
    metrics.Set("eval_exact_match", Total(tally, "exact") / metrics["eval_samples"].AsDouble());
    metrics::SetOverlapMetrics(tally, metrics);
    metrics.Set("eval_gen_len", Total(tally, "length") / metrics["eval_samples"].AsDouble());
  }

 private:
  // Without a tokenizer, each id stands for a word.
  std::string TextOf(const Ids& ids) const {
    return tokenizer_ ? tokenizer_->Decode(ids) : absl::StrJoin(ids, " ");
  }

  bool Matches(const Ids& generated, const Ids& target, const std::string& written) const {
    if (!tokenizer_) return generated == target;
    if (unknown_ && std::ranges::count(target, *unknown_) != 0) return false;
    // Decoding leaves out special tokens, so only ids can tell T5's sentinels apart.
    if (std::ranges::any_of(target, [&](int32_t id) { return tokenizer_->IsSpecial(id); }) &&
        generated != target)
      return false;
    const std::string decoded = tokenizer_->Decode(target);
    // Decoding has its own way with spaces, as before a full stop. Any other loss counts.
    const bool is_whole = written.empty() || WithoutSpaces(decoded) == WithoutSpaces(written);
    return StripWhitespace(tokenizer_->Decode(generated)) ==
           StripWhitespace(is_whole ? decoded : written);
  }

  const Seq2Seq& task_;
  const std::optional<Tokenizer>& tokenizer_;
  const std::optional<int32_t> unknown_ = tokenizer_ ? UnknownId(*tokenizer_) : std::nullopt;
  Writer& writer_;
};

}  // namespace

int64_t Seq2Seq::TargetLength() const {
  return flags().max_target_length > 0 ? flags().max_target_length : kDefaultTargetLength;
}

Example Seq2Seq::Encode(const std::string& source, const std::optional<std::string>& target,
                        int64_t& truncated) const {
  int64_t cuts = 0;
  Example example = EncodeText(context(), flags().source_prefix + source, std::nullopt, cuts);
  if (target) {
    const Tokenizer& tokenizer = context().RequireTokenizer();
    // Without an end token in its targets, a model never learns to stop.
    const int64_t end = context().config["eos_token_id"].is_number()
                            ? context().config["eos_token_id"].AsInt()
                            : -1;
    const bool lacks_end = end >= 0 && tokenizer.Assemble({}, {}).ids.empty();
    Encoding encoding =
        tokenizer.Assemble(tokenizer.Encode(*target), {}, TargetLength() - lacks_end);
    if (lacks_end) encoding.ids.push_back(static_cast<int32_t>(end));
    context().CheckIds(encoding.ids);
    example.labels = std::move(encoding.ids);
    cuts += encoding.truncated;
  }
  truncated += cuts > 0;
  return example;
}

int64_t Seq2Seq::Read(DataFile& file, Split split, const ExampleSink& add) const {
  const bool labelled = split != Split::kTest;
  RowFormat format{{flags().text_column}};
  if (labelled) format.columns.push_back(flags().target_column);
  int64_t truncated = 0;
  file.ReadRows(format, [&](const Row& row) {
    std::optional<Example> example = ReadTokenizedRow(context(), row, false);
    if (!example) {
      // Data sets for translation have each language's text inside one column.
      const Json& languages = row.Find("translation");
      const Row texts = languages.Is<Json::Object>() && row.Find(flags().text_column).is_null()
                            ? Row(languages, row.line())
                            : row;
      const std::string source = texts.Text(flags().text_column);
      const auto target =
          labelled ? std::optional(texts.Text(flags().target_column)) : std::nullopt;
      example = Encode(source, target, truncated);
      const bool may_validate =
          split == Split::kValidation || (labelled && flags().validation_split_percentage > 0);
      if (may_validate && flags().reading >= Reading::kStrict &&
          !HasSpecialTokens(context().RequireTokenizer(), *target))
        example->word_starts.assign(target->begin(), target->end());
      return add(*example);
    }
    Require(flags().source_prefix.empty(),
            "--source_prefix has no effect on a row that is already tokenized");
    if (example->labels.empty() && labelled) {
      Require(row.Find("labels").is_null() || !file.strict(),
              "labels must be a list of at least one token id");
      example->labels = example->ids;
    }
    const bool long_target = std::ssize(example->labels) > TargetLength();
    if (long_target) example->labels.resize(TargetLength());
    truncated += Truncate(context(), *example, false) || long_target;
    add(*example);
  });
  return truncated;
}

Batch Seq2Seq::Collate(const std::vector<Example>& examples,
                       std::span<const uint64_t> /*keys*/) const {
  Batch batch;
  AddEncoderInputs(context(), examples, context().pads_rows, batch);
  const auto start = static_cast<int32_t>(context().config.Int("decoder_start_token_id", 0));
  const auto padding = static_cast<int32_t>(context().config.Int("pad_token_id", 0));
  std::vector<Ids> labels;
  std::vector<Ids> before;  // The token before each label.
  for (const Example& example : examples) {
    labels.push_back(example.labels);
    Ids& shifted = before.emplace_back(Ids{start});
    std::ranges::replace_copy(example.labels, std::back_inserter(shifted), kIgnoreLabel, padding);
    shifted.pop_back();
  }
  BatchRows(batch, before, context().pads_rows, SecondStack()).AddLabels(labels);
  return batch;
}

TensorMap Seq2Seq::Forward(const models::Network& model, const TensorMap& inputs) const {
  if (!context().pads_rows) return ScoreTokens(flags(), model, inputs);
  return TokenOutputs(flags(), model, model.Forward(inputs).at("logits"), inputs.at("labels"));
}

std::vector<Ids> Seq2Seq::Generate(const std::vector<Example>& examples, Writer& writer) const {
  std::vector<Request> requests;
  for (const Example& example : examples)
    requests.push_back(writer.RequestFor(example.ids, TargetLength()));
  std::vector<Ids> generated;
  for (const auto& search : writer.generator().Run(std::move(requests)))
    generated.push_back(search->generated());
  return generated;
}

std::unique_ptr<Scorer> Seq2Seq::MakeScorer(Writer& writer) const {
  if (context().scores_generated_text)
    return std::make_unique<GeneratedTextScorer>(*this, context().tokenizer, writer);
  return std::make_unique<AccuracyScorer>("eval_token_accuracy");
}

Json::Array Seq2Seq::Predict(const std::vector<Example>& examples, const Batch& /*batch*/,
                             Runner& forward, Writer& writer) const {
  Json::Array lines;
  for (const Ids& ids : Generate(examples, writer)) {
    const Example answered{.ids = examples[lines.size()].ids, .labels = ids};
    lines.push_back(TextLine(context(), ids));
    lines.back().Set("score", ScoreOfAnswer(*this, answered, forward));
  }
  return lines;
}

std::unique_ptr<Task> MakeSeq2Seq(const TaskContext& context) {
  return std::make_unique<Seq2Seq>(context);
}

}  // namespace lockstep::trainer
