// A tag for each word, which the model gives at the word's first token.
#include <algorithm>

#include "core/text.h"
#include "io/progress.h"
#include "models/transformer/sequence.h"
#include "trainer/loop/runner.h"
#include "trainer/tasks/encoder_inputs.h"
#include "trainer/tasks/labels/class_weights.h"
#include "trainer/tasks/scoring/entities.h"
#include "trainer/tasks/tagging/tagged_rows.h"
#include "trainer/tasks/tagging/words.h"
#include "trainer/tasks/tasks.h"

namespace lockstep::trainer {
namespace {

class EntityScorer final : public AccuracyScorer {
 public:
  explicit EntityScorer(const metrics::TagScheme& scheme) : scheme_(scheme) {}

  void Add(const std::vector<Example>& examples, const Batch& batch, const TensorMap& outputs,
           Tally& tally) const override {
    AccuracyScorer::Add(examples, batch, outputs, tally);
    const std::vector<int64_t> labels = batch.feed.tensors.at("labels").ToInts();
    const std::vector<int64_t> predictions = outputs.at("predictions").ToInts();
    for (size_t first = 0; const Example& example : examples) {
      const size_t words = CountLabels({example.labels});
      scheme_.AddSentence(std::span(predictions).subspan(first, words),
                          std::span(labels).subspan(first, words), tally);
      first += words;
    }
  }

  void Finish(const Tally& tally, Json& out) const override {
    AccuracyScorer::Finish(tally, out);
    scheme_.SetMetrics(tally, out);
  }

  std::string Report(const Tally& tally) const override {
    return metrics::ClassTable(scheme_.Count(tally));
  }

 private:
  const metrics::TagScheme& scheme_;
};

// The likeliest tag at a token, and its probability.
struct Tagging {
  int64_t tag;
  double score;
};

class TokenClassification final : public Task {
 public:
  explicit TokenClassification(const TaskContext& context)
      : Task(context),
        tags_(TagsOf(context)),
        scheme_(tags_.names()),
        weights_(flags(), tags_.names()) {}

  models::Head head() const override { return models::Head::kTokenClassifier; }

  void Configure(Json& config) const override {
    tags_.Configure(config);
    config.Erase("problem_type");
  }

  std::string NoteOnHead(bool is_new) const override { return tags_.NoteOnHead(is_new); }
  Json ReadingKey() const override { return tags_.Key(); }

  int64_t Read(DataFile& file, Split split, const ExampleSink& add) const override {
    if (split != Split::kTest) return ReadTaggedRows(context(), tags_, file, add);
    ReadSentences(context(), file, add);
    return 0;
  }

  void Study(const Dataset& training) override {
    std::vector<int64_t> counts(tags_.names().size());
    for (int64_t i = 0; i < training.size(); ++i) {
      for (const int32_t tag : training[i].labels) {
        if (tag != kIgnoreLabel) ++counts[tag];
      }
    }
    weights_.Count(counts, "words");
    const std::vector<std::string>& names = tags_.names();
    const auto is_number = [&](const std::string& tag) {
      return NumberOfLabel(tag, flags().reading).has_value();
    };
    if (std::ranges::all_of(names, is_number))
      Note("Warning: the tags are numbers, so each word counts as an entity; give --tag_names");
    const auto stray = std::ranges::find_if(
        names, [&](const std::string& tag) { return tag != "O" && !metrics::HasPrefix(tag); });
    if (stray != names.end() && std::ranges::any_of(names, metrics::HasPrefix))
      Note(absl::StrCat("Warning: the tag '", Shortened(*stray),
                        "' is not O, and has no prefix such as B- as others do; check it"));
  }

  Example Longest() const override {
    const Ids ids = Task::Longest().ids;
    return {.ids = ids, .labels = ids};
  }

  Batch Collate(const std::vector<Example>& examples,
                std::span<const uint64_t> /*keys*/) const override {
    Batch batch;
    // Predict makes its own batches of the sentences.
    if (!examples[0].value.empty()) return batch;
    std::vector<Ids> labels;
    for (const Example& example : examples) labels.push_back(example.labels);
    AddEncoderInputs(context(), examples, context().pads_rows, batch).AddCountedLabels(labels);
    batch.counts["tokens"] = CountLabels(labels);
    std::vector<float> weights;
    for (const int64_t tag : batch.feed.tensors.at("labels").ToInts())
      weights.push_back(weights_[tag]);
    weights_.AddTo(batch, {std::ssize(weights)}, weights, {"labels"});
    return batch;
  }

  TensorMap Forward(const models::Network& model, const TensorMap& inputs) const override {
    const Tensor logits =
        models::TokensAt(Logits(model.Forward(inputs)), inputs.at("label_positions"));
    TensorMap outputs = TokenOutputs(flags(), model, logits, inputs.at("labels"));
    Tensor& losses = outputs.at(absl::StrCat(kLossPrefix, "tokens"));
    losses = ClassWeights::Apply(losses, model, inputs);
    if (!model.training()) outputs["logits"] = logits;
    return outputs;
  }

  std::unique_ptr<Scorer> MakeScorer(Writer& /*writer*/) const override {
    return std::make_unique<EntityScorer>(scheme_);
  }

  Json::Array Predict(const std::vector<Example>& examples, const Batch& /*batch*/, Runner& forward,
                      Writer& /*writer*/) const override {
    std::vector<Sentence> sentences;
    std::vector<Example> windows;
    for (const Example& example : examples)
      AddWindows(sentences.emplace_back(Sentence::FromExample(example)), windows);
    const std::vector<Tagging> taggings = Tag(windows, examples.size(), forward);
    Json::Array lines;
    for (size_t first = 0; const Sentence& sentence : sentences) {
      lines.push_back(Answer(sentence, std::span(taggings).subspan(first)));
      first += sentence.ids.size();
    }
    return lines;
  }

 private:
  // A sentence that is too long for the model is cut between words. All its tokens get a label.
  void AddWindows(const Sentence& sentence, std::vector<Example>& windows) const {
    const auto [before, after] = MarkersOf(context());
    const int64_t room =
        std::max<int64_t>(1, context().max_length - std::ssize(before) - std::ssize(after));
    auto word = sentence.words.begin();
    for (int64_t begin = 0, end = 0; begin < std::ssize(sentence.ids); begin = end) {
      const int64_t limit = std::min(begin + room, std::ssize(sentence.ids));
      for (; word != sentence.words.end() && word->token <= limit; ++word)
        end = std::max(end, word->token);
      if (end == begin || limit == std::ssize(sentence.ids)) end = limit;
      Example& window = windows.emplace_back();
      const Ids ids(sentence.ids.begin() + begin, sentence.ids.begin() + end);
      window.ids = context().RequireTokenizer().Assemble(ids, {}).ids;
      window.labels.assign(before.size(), kIgnoreLabel);
      window.labels.resize(before.size() + ids.size(), 0);
    }
  }

  // One for each of the windows' tokens.
  std::vector<Tagging> Tag(const std::vector<Example>& windows, size_t batch_size,
                           Runner& forward) const {
    std::vector<Tagging> taggings;
    const size_t width = tags_.names().size();
    for (std::span rest(windows); !rest.empty();) {
      const std::span some = rest.first(std::min(rest.size(), batch_size));
      rest = rest.subspan(some.size());
      const std::vector<float> logits =
          forward.Run(Collate({some.begin(), some.end()}, {}).feed).at("logits").ToFloats();
      for (size_t at = 0; at < logits.size(); at += width) {
        const std::span row(&logits[at], width);
        taggings.push_back({std::ranges::max_element(row) - row.begin(), TopProbability(row)});
      }
    }
    return taggings;
  }

  Json Answer(const Sentence& sentence, std::span<const Tagging> taggings) const {
    std::vector<Sentence::Word> words;
    std::vector<int64_t> tags;
    Json::Array names;
    for (const Sentence::Word& word : sentence.words) {
      names.push_back(word.token < 0 ? Json() : Json(tags_.names()[taggings[word.token].tag]));
      if (word.token < 0) continue;
      words.push_back(word);
      tags.push_back(taggings[word.token].tag);
    }
    // The entities come in order, so each count goes on from the last.
    auto place_of = [&, at = size_t{0}, count = int64_t{0}](size_t byte) mutable {
      for (; at < byte; ++at) count += (sentence.text[at] & 0xc0) != 0x80;
      return count;
    };
    Json::Array entities;
    for (const metrics::Entity& entity : scheme_.EntitiesIn(tags)) {
      double sum = 0;
      for (size_t i = entity.begin; i < entity.end; ++i) sum += taggings[words[i].token].score;
      const TextSpan bytes{words[entity.begin].bytes.begin, words[entity.end - 1].bytes.end};
      entities.emplace_back(Json::Object{
          {"text", sentence.text.substr(bytes.begin, bytes.end - bytes.begin)},
          {"label", scheme_.types()[entity.type]},
          {"score", static_cast<float>(sum / static_cast<double>(entity.end - entity.begin))},
          {"start", place_of(bytes.begin)},
          {"end", place_of(bytes.end)}});
    }
    return Json::Object{{"entities", std::move(entities)},
                        {"tags", sentence.is_listed ? Json(std::move(names)) : Json()}};
  }

  Labels tags_;
  metrics::TagScheme scheme_;
  ClassWeights weights_;
};

}  // namespace

std::unique_ptr<Task> MakeTokenClassification(const TaskContext& context) {
  return std::make_unique<TokenClassification>(context);
}

}  // namespace lockstep::trainer
