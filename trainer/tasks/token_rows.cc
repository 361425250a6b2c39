#include "trainer/tasks/token_rows.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "amp/autocast.h"
#include "models/transformer/sequence.h"
#include "ops/ops.h"
#include "ops/placement/redistribute.h"
#include "trainer/loop/runner.h"

namespace lockstep::trainer {
namespace {

constexpr size_t kPieceBytes = 64 << 10;

// Tokenizers do not join a lone line end with what follows, nor a letter with the space that begins
// the next word. So a text that is cut there gives the ids of the whole.
bool CutsCleanly(std::string_view text, size_t at) {
  const auto visible = [&](size_t i) {
    return absl::ascii_isgraph(text[i]) || (text[i] & 0x80) != 0;
  };
  if (text[at - 1] == '\n') return visible(at - 2) && visible(at);
  return text[at] == ' ' && absl::ascii_isalnum(text[at - 1]) && absl::ascii_isalnum(text[at + 1]);
}

class LanguageModelScorer final : public AccuracyScorer {
  void Finish(const Tally& tally, Json& metrics) const override {
    AccuracyScorer::Finish(tally, metrics);
    metrics.Set("eval_perplexity", std::exp(metrics["eval_loss"].AsDouble()));
  }
};

void RemovePadding(const Json& given, Example& example, bool labels_align) {
  const Json::Array& mask = given.AsArray();
  Require(mask.size() == example.ids.size(), "it has ", mask.size(), " values for ",
          example.ids.size(), " input_ids");
  for (Ids* field : {&example.ids, &example.type_ids, &example.labels}) {
    if (field->empty() || (field == &example.labels && !labels_align)) continue;
    Ids kept;
    for (size_t i = 0; i < mask.size(); ++i) {
      if (mask[i].AsInt() != 0) kept.push_back((*field)[i]);
    }
    *field = std::move(kept);
  }
}

}  // namespace

void TokenizeFile(const TaskContext& context, const DataFile& file,
                  const std::function<void(const Ids&)>& add) {
  const Tokenizer& tokenizer = context.RequireTokenizer();
  LineReader reader = file.Lines();
  bool continues = false;
  const auto encode = [&](std::string_view piece) {
    const Ids ids = tokenizer.Encode(piece, std::exchange(continues, true));
    WithContext(file.path(), [&] { context.CheckIds(ids); });
    add(ids);
  };
  std::string text;
  size_t at = kPieceBytes;
  for (std::string line; reader.Next(line);) {
    absl::StrAppend(&text, line, reader.line_ended() ? "\n" : "");
    size_t done = 0;
    for (; at + 1 < text.size(); ++at) {
      // Text with no clean cut at all is still cut, at a line end, so that memory stays bounded.
      if (!CutsCleanly(text, at) && (at - done < 64 * kPieceBytes || text[at] != '\n')) continue;
      encode(std::string_view(text).substr(done, at - done));
      done = std::exchange(at, at + kPieceBytes);
    }
    text.erase(0, done);
    at -= done;
  }
  encode(text);
}

std::pair<Ids, Ids> MarkersOf(const TaskContext& context) {
  const Ids ids = context.RequireTokenizer().Assemble({-1}, {}).ids;
  const auto text = std::ranges::find(ids, -1);
  Require(text != ids.end(), "the tokenizer's template has no place for the text");
  return {{ids.begin(), text}, {text + 1, ids.end()}};
}

std::optional<int32_t> EndToken(const TaskContext& context) {
  if (const auto id = context.tokenizer ? context.tokenizer->SpecialId("eos_token") : std::nullopt)
    return id;
  const Json& ids = context.config["eos_token_id"];
  const Json& first = ids.Is<Json::Array>() && !ids.AsArray().empty() ? ids.AsArray()[0] : ids;
  // A small model often keeps the id of the large one whose config.json it began with.
  if (!first.Is<int64_t>() || first.AsInt() < 0 || first.AsInt() >= context.limits.vocabulary)
    return std::nullopt;
  return static_cast<int32_t>(first.AsInt());
}

Ids WithEndToken(const TaskContext& context, Ids ids) {
  const std::optional<int32_t> end = EndToken(context);
  if (end && (ids.empty() || ids.back() != *end)) ids.push_back(*end);
  return ids;
}

Ids AnswerEnds(const TaskContext& context, bool is_chat) {
  return WithEndToken(context, is_chat ? context.RequireChatTemplate().EndOfTurnIds() : Ids());
}

void BlockCutter::Add(std::span<const int32_t> ids) {
  for (const int32_t id : ids) {
    block_.push_back(id);
    if (std::ssize(block_) == length_) Finish();
  }
}

void BlockCutter::Finish() {
  if (!block_.empty()) emit_(std::exchange(block_, {}));
}

std::optional<Example> ReadTokenizedRow(const TaskContext& context, const Row& row,
                                        bool labels_align) {
  if (!IsTokenized(row)) return std::nullopt;
  Example example{.ids = context.ReadIds(row, "input_ids")};
  const auto check_length = [&](std::string_view name, const Ids& values) {
    Require(values.size() == example.ids.size(), name, " has ", values.size(), " values for ",
            example.ids.size(), " input_ids");
  };
  // A number or a word is a class, which only some tasks read.
  const Json& labels = row.Find("labels");
  const bool is_misshapen =
      labels.Is<Json::Object>() || (labels.Is<std::string>() && labels.AsString().starts_with('['));
  if (labels.Is<Json::Array>() || (is_misshapen && context.flags.reading >= Reading::kStrict)) {
    example.labels = context.ReadIds(row, "labels", true);
    if (labels_align) check_length("labels", example.labels);
  }
  if (const Json& types = row.Find("token_type_ids"); !types.is_null()) {
    const int64_t count = std::max<int64_t>(1, context.limits.token_types);
    WithContext("token_type_ids", [&] {
      for (const Json& type : types.AsArray()) {
        Require(type.AsInt() >= 0 && type.AsInt() < count, "the token type ", type.AsInt(),
                " is out of range: the model has ", count);
        example.type_ids.push_back(static_cast<int32_t>(type.AsInt()));
      }
    });
    check_length("token_type_ids", example.type_ids);
  }
  if (const Json& mask = row.Find("attention_mask"); !mask.is_null())
    WithContext("attention_mask", [&] { RemovePadding(mask, example, labels_align); });
  Require(!example.ids.empty(), "input_ids is empty, or attention_mask hides all of it");
  return example;
}

void AddInBlocks(const Example& whole, int64_t length, const ExampleSink& add) {
  for (int64_t start = 0; start < std::ssize(whole.ids); start += length) {
    const auto part = [&](const Ids& ids) {
      return Ids(ids.begin() + std::min(start, std::ssize(ids)),
                 ids.begin() + std::min(start + length, std::ssize(ids)));
    };
    add({part(whole.ids), part(whole.type_ids), part(whole.labels)});
  }
}

Json TextLine(const TaskContext& context, const Ids& ids) {
  if (context.tokenizer) return Json::Object{{"text", context.tokenizer->Decode(ids)}};
  return Json::Object{{"output_ids", Json::Array(ids.begin(), ids.end())}};
}

Json ScoreOfAnswer(const Task& task, const Example& answered, Runner& forward) {
  if (CountLabels({answered.labels}) == 0) return {};
  const uint64_t key = 0;
  const Batch batch = task.Collate({answered}, {&key, 1});
  double loss = 0;
  for (const float part :
       forward.Run(batch.feed).at(absl::StrCat(kLossPrefix, "tokens")).ToFloats())
    loss += part;
  return static_cast<float>(std::exp(-loss / static_cast<double>(batch.counts.at("tokens"))));
}

Ids NextTokenLabels(const Example& example) {
  const Ids& targets = example.labels.empty() ? example.ids : example.labels;
  return {targets.begin() + (targets.empty() ? 0 : 1), targets.end()};
}

int64_t CountLabels(const std::vector<Ids>& rows) {
  int64_t count = 0;
  for (const Ids& row : rows) count += std::ssize(row) - std::ranges::count(row, kIgnoreLabel);
  return count;
}

TensorMap TokenOutputs(TensorMap scores) {
  scores[absl::StrCat(kLossPrefix, "tokens")] = scores.at("losses");
  scores.erase("losses");
  return scores;
}

Tensor SmoothedLoss(const DataFlags& flags, const Tensor& logits, const Tensor& labels) {
  Tensor losses = CrossEntropy(logits, labels);
  const double share = flags.label_smoothing_factor;
  if (share == 0) return losses;
  const amp::AutocastScope off({.dtype = DType::kF32});
  const Tensor uniform = -Mean(LogSoftmax(Cast(Replicate(logits), DType::kF32)), {-1});
  return losses * (1 - share) + Where(Equal(labels, kIgnoreLabel), 0, uniform) * share;
}

TensorMap ScoreTokens(const DataFlags& flags, const models::Network& model,
                      const TensorMap& inputs) {
  if (flags.label_smoothing_factor == 0) return TokenOutputs(model.Score(inputs));
  const Tensor logits =
      models::TokensAt(Replicate(Logits(model.Forward(inputs))), inputs.at("label_positions"));
  return TokenOutputs(flags, model, logits, inputs.at("labels"));
}

TensorMap TokenOutputs(const DataFlags& flags, const models::Network& model, const Tensor& logits,
                       const Tensor& labels, const Tensor& losses) {
  TensorMap outputs = {{absl::StrCat(kLossPrefix, "tokens"),
                        losses.defined() ? Where(Equal(labels, kIgnoreLabel), 0, losses)
                                         : SmoothedLoss(flags, logits, labels)}};
  if (!model.training()) outputs["predictions"] = ArgMax(logits);
  return outputs;
}

void AccuracyScorer::Add(const std::vector<Example>& /*examples*/, const Batch& batch,
                         const TensorMap& outputs, Tally& tally) const {
  const std::vector<int64_t> labels = batch.feed.tensors.at(labels_).ToInts();
  const std::vector<int64_t> predictions = outputs.at(predictions_).ToInts();
  double& counted = tally[metric_ + "/counted"].emplace_back();
  double& right = tally[metric_ + "/right"].emplace_back();
  for (size_t i = 0; i < labels.size(); ++i) {
    counted += labels[i] != kIgnoreLabel;
    right += labels[i] == predictions[i];
  }
}

void AccuracyScorer::Finish(const Tally& tally, Json& metrics) const {
  const double counted = Total(tally, metric_ + "/counted");
  if (counted > 0) metrics.Set(metric_, Total(tally, metric_ + "/right") / counted);
}

std::unique_ptr<Scorer> MakeLanguageModelScorer() {
  return std::make_unique<LanguageModelScorer>();
}

}  // namespace lockstep::trainer
