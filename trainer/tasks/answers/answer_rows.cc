#include "trainer/tasks/answers/answer_rows.h"

#include <algorithm>

#include "data/unicode.h"
#include "ops/ops.h"
#include "trainer/tasks/answers/completions.h"
#include "trainer/tasks/answers/conversations.h"

namespace lockstep::trainer {
namespace {

constexpr std::string_view kEmptyAnswer = "the answer is empty";

bool IsBlankText(const Json& field) {
  return field.Is<std::string>() && StripWhitespace(field.AsString()).empty();
}

// The wording that Alpaca was trained with, which other trainers and their models keep to.
std::string UsualAlpacaPrompt(const std::string& instruction, const std::string& input) {
  return absl::StrCat("Below is an instruction that describes a task",
                      input.empty() ? "" : ", paired with an input that provides further context",
                      ". Write a response that appropriately completes the request.\n\n",
                      "### Instruction:\n", instruction, input.empty() ? "" : "\n\n### Input:\n",
                      input, "\n\n### Response:\n");
}

// Earlier rounds, each a list of a question and its answer.
Json::Array AlpacaHistory(const Row& row) {
  return WithContext("history", [&] {
    Json::Array messages;
    const Json rounds = Unquoted(row.Find("history"));
    if (rounds.is_null()) return messages;
    for (const Json& round : rounds.AsArray()) {
      Require(round.AsArray().size() == 2, "each round must be a question and its answer");
      messages.push_back(Message("user", round.AsArray()[0].AsString()));
      messages.push_back(Message("assistant", round.AsArray()[1].AsString()));
    }
    return messages;
  });
}

Json AlpacaPrompt(const TaskContext& context, const Row& row, DataFile& file) {
  const std::string instruction = row.Text("instruction");
  const std::string input = OptionalText(row, "input");
  Json::Array messages = AlpacaHistory(row);
  if (!messages.empty() || context.HasChatTemplate()) {
    file.Remark("Alpaca rows go through the chat template");
    messages.push_back(Message("user", input.empty() ? instruction : instruction + "\n\n" + input));
    return messages;
  }
  file.Remark("Alpaca rows get the usual Alpaca prompt, as the model has no chat template");
  const std::string system = OptionalText(row, "system");
  return (system.empty() ? "" : system + "\n\n") + UsualAlpacaPrompt(instruction, input);
}

Json PromptOfRow(const TaskContext& context, RowKind kind, const Row& row, DataFile& file) {
  if (kind == RowKind::kAlpaca) return AlpacaPrompt(context, row, file);
  Json prompt = TextOrMessages(row, "prompt", file.delimiter() != 0);
  RemarkOnPrompt(context, prompt, row, file);
  return prompt;
}

Json::Array MessagesOfRow(const TaskContext& context, const Row& row) {
  const std::string_view column = MessagesColumn(row);
  const Json& field = row.Get(column);
  if (IsBlankText(field)) return {};
  return WithContext(column, [&] { return ReadMessages(context, field); });
}

void KeepOnlyCounted(const std::vector<bool>& counted, Ids& labels) {
  for (size_t i = 0; i < labels.size(); ++i) {
    if (!counted.at(i)) labels[i] = kIgnoreLabel;
  }
}

Example ChatExample(const TaskContext& context, const Row& row, DataFile& file) {
  Json::Array messages = MessagesOfRow(context, row);
  if (messages.empty()) return {};
  const auto says_nothing = [](const Json& message) {
    return IsAssistants(message) && IsBlankText(message["content"]) &&
           message["tool_calls"].is_null();
  };
  if (std::ranges::any_of(messages, says_nothing)) file.Report(row.line(), kEmptyAnswer);
  const bool has_answer = std::ranges::any_of(messages, IsAssistants);
  const Conversation conversation = ConversationOf(std::move(messages), row);
  const ChatTemplate& chat = context.RequireChatTemplate();
  ChatEncoding encoding =
      has_answer ? chat.Encode(conversation) : ChatEncoding{chat.Ids(conversation, false)};
  encoding.counted.resize(encoding.ids.size());
  context.CheckIds(encoding.ids);
  Example example{.ids = encoding.ids, .labels = encoding.ids};
  KeepOnlyCounted(encoding.counted, example.labels);
  return example;
}

Example CompletionExample(const TaskContext& context, RowKind kind, const Row& row,
                          DataFile& file) {
  Require(
      kind == RowKind::kAlpaca || !row.Find("completion").is_null() || row.Find("chosen").is_null(),
      "a row with 'chosen' and 'rejected' needs --task=dpo");
  const Json& label = row.Find("label");
  Require(
      label != Json(false) && !(label.Is<std::string>() && SameName(label.AsString(), "false")),
      "its 'label' is false, as for an answer to avoid, and it would be learned; remove such rows");
  const Json prompt = PromptOfRow(context, kind, row, file);
  const bool is_chat = prompt.Is<Json::Array>();
  Json completion = kind == RowKind::kAlpaca
                        ? Json(row.Text("output"))
                        : TextOrMessages(row, "completion", is_chat && file.delimiter() != 0);
  if (IsBlankText(row.Find(kind == RowKind::kAlpaca ? "instruction" : "prompt")))
    file.Report(row.line(), "the prompt is empty");
  if (IsBlankText(completion)) file.Report(row.line(), kEmptyAnswer);
  if (kind == RowKind::kAlpaca && is_chat)
    completion = Json::Array{Message("assistant", completion.AsString())};
  bool prompt_changed = false;
  Example example = EncodeCompletion(context, prompt, completion, row, &prompt_changed);
  if (prompt_changed) {
    file.Report(row.line(),
                is_chat ? "the chat template ends the prompt differently once it has an answer"
                        : "a token spans the prompt's end, so the prompt alone gives other tokens; "
                          "if it ends in a space, move that to the completion");
  }
  if (!is_chat && !EndToken(context)) {
    file.Remark(
        "warning: the model has no end token, so it cannot learn to stop; set \"eos_token_id\" in "
        "its config.json");
  }
  if (!is_chat || !context.flags.assistant_only_loss) return example;
  // A completion of several turns may hold a tool's results, or the user's next question.
  const Json::Array turns = ReadMessages(context, completion);
  if (std::ranges::none_of(turns, IsAssistants))
    return {example.ids, {}, Ids(example.ids.size(), kIgnoreLabel)};
  if (turns.size() == 1) return example;
  Json::Array messages = ReadMessages(context, prompt);
  messages.insert(messages.end(), turns.begin(), turns.end());
  KeepOnlyCounted(
      context.RequireChatTemplate().Encode(ConversationOf(std::move(messages), row)).counted,
      example.labels);
  return example;
}

// With the text column, which has a remark of its own.
std::vector<std::string_view> ColumnsRead(const TaskContext& context, RowKind kind,
                                          const Row& row) {
  const std::string_view text = context.flags.text_column;
  if (kind == RowKind::kChat) return {text, MessagesColumn(row)};
  if (kind == RowKind::kCompletion) return {text, "prompt", "completion"};
  return {text, "instruction", "input", "output", "history"};
}

// Each flag is for its own kinds of row. Returns true if only the answer is to count.
bool CountsOnlyAnswer(const DataFlags& flags, RowKind kind, DataFile& file) {
  if (kind == RowKind::kChat && flags.assistant_only_loss && !flags.completion_only_loss)
    file.Remark("to count all of a chat row, give --assistant_only_loss=false");
  if (kind != RowKind::kChat && flags.completion_only_loss && !flags.assistant_only_loss)
    file.Remark("to count the prompts too, give --completion_only_loss=false");
  return kind == RowKind::kChat ? flags.assistant_only_loss : flags.completion_only_loss;
}

}  // namespace

bool AddAnswerRow(const TaskContext& context, RowKind kind, const Row& row, DataFile& file,
                  const ExampleSink& add) {
  Example example = kind == RowKind::kChat ? ChatExample(context, row, file)
                                           : CompletionExample(context, kind, row, file);
  RemarkOnUnused(context, row, ColumnsRead(context, kind, row), file);
  const bool only_answer = CountsOnlyAnswer(context.flags, kind, file);
  if (example.ids.size() < 2 || (only_answer && CountLabels({example.labels}) == 0)) {
    file.Report(row.line(), "skipped for having no answer, such as a turn of the assistant's");
    return false;
  }
  const Truncation truncation = KeepStart(example, context.max_length);
  ReportTruncation(context,
                   only_answer ? truncation : std::min(truncation, Truncation::kPartOfAnswer), row,
                   file);
  if (only_answer && truncation == Truncation::kWholeAnswer) return false;
  if (!only_answer) example.labels.clear();
  add(example);
  return truncation != Truncation::kNone;
}

Question ReadQuestion(const TaskContext& context, RowKind kind, const Row& row, DataFile& file) {
  if (kind != RowKind::kChat) {
    const Json prompt = PromptOfRow(context, kind, row, file);
    return {EncodePrompt(context, prompt, row), prompt.Is<Json::Array>()};
  }
  Json::Array messages = MessagesOfRow(context, row);
  if (!messages.empty() && IsAssistants(messages.back())) messages.pop_back();
  if (messages.empty()) throw EmptyText();
  return {EncodePrompt(context, messages, row), true};
}

}  // namespace lockstep::trainer
