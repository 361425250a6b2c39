#include "trainer/tasks/answers/completions.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "ops/ops.h"
#include "trainer/tasks/answers/conversations.h"

namespace lockstep::trainer {
namespace {

Conversation PromptOf(const TaskContext& context, const Json& prompt, const Row& row) {
  Json::Array messages = WithContext("the prompt", [&] { return ReadMessages(context, prompt); });
  Require(!messages.empty(), "the prompt has no message");
  return ConversationOf(std::move(messages), row);
}

Ids EncodeWhole(const TaskContext& context, const Json& prompt, const Json& completion,
                const Row& row) {
  if (prompt.Is<std::string>()) {
    const Tokenizer& tokenizer = context.RequireTokenizer();
    const std::string text = prompt.AsString() + completion.AsString();
    return WithEndToken(context, tokenizer.Assemble(tokenizer.Encode(text), {}).ids);
  }
  Conversation whole = PromptOf(context, prompt, row);
  for (Json& message :
       WithContext("the completion", [&] { return ReadMessages(context, completion); }))
    whole.messages.Append(std::move(message));
  return context.RequireChatTemplate().Ids(whole, /*add_generation_prompt=*/false);
}

// Nothing predicts the first token.
int64_t CountedFrom(const Ids& labels, int64_t start) {
  return std::count_if(labels.begin() + std::min(std::max<int64_t>(1, start), std::ssize(labels)),
                       labels.end(), [](int32_t label) { return label != kIgnoreLabel; });
}

}  // namespace

Json TextOrMessages(const Row& row, std::string_view column, bool may_be_quoted) {
  const Json& field = row.Get(column);
  if (field.Is<Json::Array>()) return field;
  const std::string text = row.Text(column);
  // Unquoted refuses a list as Python prints it, which is how pandas saves one.
  const bool is_pythons = text.starts_with("[{'") && (absl::StrContains(text, "'role': '") ||
                                                      absl::StrContains(text, "'from': '"));
  if (!may_be_quoted || !(is_pythons || HoldsMessages(field))) return text;
  return WithContext(column, [&] { return Unquoted(field); });
}

void RemarkOnPrompt(const TaskContext& context, const Json& prompt, const Row& row,
                    DataFile& file) {
  if (prompt.Is<Json::Array>()) return;
  if (context.HasChatTemplate()) {
    file.Remark(
        "prompts that are strings do not go through the model's chat template; for that, write "
        "them as lists of messages");
  }
  if (!OptionalText(row, "system").empty())
    file.Remark("the column 'system' is not used, as the prompts are strings");
}

Example EncodeCompletion(const TaskContext& context, const Json& prompt, const Json& completion,
                         const Row& row, bool* prompt_changed) {
  const auto both = [&]<typename T>(const T&) { return prompt.Is<T>() && completion.Is<T>(); };
  Require(both(std::string()) || both(Json::Array()),
          "the prompt and its completion must both be strings, or both lists of messages");
  const Ids start = EncodePrompt(context, prompt, row);
  Example example{.ids = EncodeWhole(context, prompt, completion, row)};
  context.CheckIds(example.ids);
  example.labels = example.ids;
  const auto parting = std::ranges::mismatch(start, example.labels);
  std::fill(example.labels.begin(), parting.in2, kIgnoreLabel);
  if (prompt_changed != nullptr) *prompt_changed = parting.in1 != start.end();
  return example;
}

Ids EncodePrompt(const TaskContext& context, const Json& prompt, const Row& row) {
  Ids ids;
  if (prompt.Is<std::string>()) {
    // The text goes on, so it lacks the special tokens that would close it.
    ids = MarkersOf(context).first;
    std::ranges::copy(context.RequireTokenizer().Encode(prompt.AsString()),
                      std::back_inserter(ids));
  } else {
    ids = context.RequireChatTemplate().Ids(PromptOf(context, prompt, row),
                                            /*add_generation_prompt=*/true);
  }
  context.CheckIds(ids);
  return ids;
}

Truncation KeepStart(Example& example, int64_t length) {
  if (std::ssize(example.ids) <= length) return Truncation::kNone;
  const int64_t lost = CountedFrom(example.labels, length);
  example.ids.resize(length);
  example.labels.resize(length);
  if (lost == 0) return Truncation::kUncountedTokens;
  return CountedFrom(example.labels, 0) > 0 ? Truncation::kPartOfAnswer : Truncation::kWholeAnswer;
}

void ReportTruncation(const TaskContext& context, Truncation truncation, const Row& row,
                      DataFile& file) {
  if (truncation < Truncation::kPartOfAnswer) return;
  file.Report(row.line(),
              absl::StrCat(truncation == Truncation::kWholeAnswer
                               ? "skipped, as the whole answer is cut off"
                               : "used, though the answer is cut off",
                           " by --max_seq_length=", context.max_length),
              /*with_count=*/true);
}

}  // namespace lockstep::trainer
