#include "trainer/tasks/answers/row_kinds.h"

#include "trainer/tasks/answers/conversations.h"

namespace lockstep::trainer {
namespace {

std::string_view KindName(RowKind kind) {
  constexpr std::string_view kNames[] = {"token ids", "text", "chat", "prompt and completion",
                                         "Alpaca"};
  return kNames[static_cast<int>(kind)];
}

// Only a flag or the first release's rules make text of a row that has an answer.
bool ReadsOnlyText(const TaskContext& context) {
  return context.names_text_column || context.flags.reading < Reading::kStrict;
}

}  // namespace

std::string_view MessagesColumn(const Row& row) {
  return !IsFilled(row.Find("messages")) && IsFilled(row.Find("conversations")) ? "conversations"
                                                                                : "messages";
}

RowFormat RowKinds::Format() const {
  RowFormat format{{context_.flags.text_column}};
  if (ReadsOnlyText(context_)) return format;
  format.alternatives = {
      {"messages"}, {"conversations"}, {"prompt", "completion"}, {"instruction", "output"}};
  if (split_ == Split::kTest) {
    for (std::vector<std::string>& columns : format.alternatives) columns.resize(1);
  }
  return format;
}

RowKind RowKinds::ByFields(const Row& row) const {
  if (IsTokenized(row)) return RowKind::kTokenized;
  if (ReadsOnlyText(context_)) return RowKind::kText;
  const auto has = [&](std::string_view column) { return !row.Find(column).is_null(); };
  const auto fills = [&](std::string_view column) { return IsFilled(row.Find(column)); };
  const std::string& text = context_.flags.text_column;
  // A column that a model remembers was chosen by a flag.
  if (has(text) && text != DataFlags().text_column) return RowKind::kText;
  // Beside a text, a count of "messages" or a lone "prompt" only describes it.
  const Json& messages = row.Find(MessagesColumn(row));
  if (has(text) ? HoldsMessages(messages) : IsFilled(messages)) return RowKind::kChat;
  if (fills("prompt") && has("completion")) return RowKind::kCompletion;
  if (fills("instruction") && (has("output") || !has(text))) return RowKind::kAlpaca;
  if (has(text)) return RowKind::kText;
  if (fills("prompt") || fills("completion")) return RowKind::kCompletion;
  // The row's own reader names what it lacks.
  for (const auto& [name, value] : row.fields()) {
    if (SameName(name, "messages") || SameName(name, "conversations")) return RowKind::kChat;
    if (SameName(name, "prompt")) return RowKind::kCompletion;
    if (SameName(name, "instruction")) return RowKind::kAlpaca;
  }
  WithContext(
      "a row needs text, messages, conversations, a prompt and a completion, or an instruction and "
      "an output",
      [&] { row.Get(text); });
  return RowKind::kText;
}

RowKind RowKinds::Of(const Row& row) {
  const RowKind kind = ByFields(row);
  if (!first_) first_ = kind;
  if (kind != *first_ && std::max(kind, *first_) > RowKind::kText) {
    file_.Report(row.line(), absl::StrCat("read as ", KindName(kind), ", though the first row is ",
                                          KindName(*first_)));
  }
  if (kind > RowKind::kText && IsFilled(row.Find(context_.flags.text_column))) {
    file_.Remark(absl::StrCat("the rows are read as ", KindName(kind),
                              ", and their column 'text' is not used; to read that instead, give "
                              "--text_column=text"));
  }
  return kind;
}

}  // namespace lockstep::trainer
