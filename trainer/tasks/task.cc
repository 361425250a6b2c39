#include "trainer/tasks/task.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/strings/str_join.h"
#include "core/math/exact_sum.h"
#include "core/text.h"
#include "ops/ops.h"
#include "ops/placement/value_placement.h"
#include "trainer/spec.h"

namespace lockstep::trainer {
namespace {

void CheckId(int64_t id, int64_t vocabulary) {
  Require(id >= 0 && id < vocabulary, "the token id ", id,
          " is out of range: the model's vocab_size is ", vocabulary);
}

}  // namespace

const Tokenizer& TaskContext::RequireTokenizer() const {
  if (!tokenizer)
    Fail(
        "text needs a tokenizer, and the model has none; give --tokenizer_name (`bytes` is built "
        "in)");
  return *tokenizer;
}

const std::string& TaskContext::TemplateSource() const {
  if (!template_source)
    template_source = tokenizer ? ChatTemplate::SourceOf(*tokenizer).value_or("") : "";
  return *template_source;
}

const ChatTemplate& TaskContext::RequireChatTemplate() const {
  if (!used_template) used_template = ChatTemplate::Of(RequireTokenizer());
  if (!used_template) {
    Fail(
        "a conversation needs a chat template, and the model has none; give --chat_template_path, "
        "or an instruction-tuned model");
  }
  return *used_template;
}

void TaskContext::CheckIds(std::span<const int32_t> ids) const {
  WithContext("the tokenizer does not fit the model", [&] {
    for (const int32_t id : ids) CheckId(id, limits.vocabulary);
  });
}

std::vector<int32_t> TaskContext::ReadIds(const Row& row, std::string_view column,
                                          bool labels) const {
  const Json& list = row.Get(column);
  return WithContext(column, [&] {
    std::vector<int32_t> ids;
    for (const Json& item : list.AsArray()) {
      if (!labels || item.AsInt() != kIgnoreLabel) CheckId(item.AsInt(), limits.vocabulary);
      ids.push_back(static_cast<int32_t>(item.AsInt()));
    }
    return ids;
  });
}

std::string NamesIn(const TensorMap& tensors) {
  return absl::StrJoin(std::views::keys(tensors), ", ");
}

const Tensor& Logits(const TensorMap& outputs) {
  if (!outputs.contains("logits"))
    Fail("the task needs \"logits\", and the model gives ", NamesIn(outputs));
  return outputs.at("logits");
}

bool IsTokenized(const Row& row) { return !row.Find("input_ids").is_null(); }

float TopProbability(std::span<const float> logits) {
  const double top = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - top);
  return static_cast<float>(1 / sum);
}

Json Task::Show(const Example& example, uint64_t /*key*/) const {
  const auto list = [](const std::vector<int32_t>& ids) {
    return Json::Array(ids.begin(), ids.end());
  };
  Json shown = Json::Object{{"input_ids", list(example.ids)}};
  if (!example.type_ids.empty()) shown.Set("token_type_ids", list(example.type_ids));
  if (!example.labels.empty()) shown.Set("labels", list(example.labels));
  if (example.value.empty()) return shown;
  const float value = example.value[0];
  shown.Set(example.labels.empty() ? "labels" : "label",
            flags().task == "regression" || value != std::trunc(value)
                ? Json::Parse(ShortestDigits(value))
                : Json(static_cast<int64_t>(value)));
  return shown;
}

Tensor Task::OwnLoss(const TensorMap& outputs, const TensorMap& inputs, const Shape& shape) const {
  if (!context().spec.loss) return {};
  Tensor loss;
  try {
    loss = context().spec.loss(outputs, inputs);
  } catch (const std::out_of_range&) {
    Fail("the loss reads a tensor that is not there; the model gives ", NamesIn(outputs),
         ", and a batch has ", NamesIn(inputs));
  }
  Require(loss.shape() == shape && IsFloat(loss.dtype()), "the loss is ", loss.type(),
          ", and must be floats of the shape ", ToString(shape), "; the trainer takes the mean");
  RequireReplicated("the loss", loss);
  return loss.dtype() == DType::kF32 ? loss : Cast(loss, DType::kF32);
}

double Total(const Tally& tally, const std::string& name) {
  ExactSum sum;
  if (const auto found = tally.find(name); found != tally.end()) {
    for (const double value : found->second) sum.Add(value);
  }
  return sum.Value();
}

}  // namespace lockstep::trainer
