#include "trainer/tasks/answers/conversations.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "core/status.h"
#include "core/text.h"
#include "data/unicode.h"

namespace lockstep::trainer {
namespace {

// Each spelling in lower case, and the role that templates know.
constexpr std::pair<std::string_view, std::string_view> kRoles[] = {
    {"system", "system"},     {"developer", "developer"},   {"user", "user"},
    {"human", "user"},        {"assistant", "assistant"},   {"gpt", "assistant"},
    {"chatgpt", "assistant"}, {"bing", "assistant"},        {"bard", "assistant"},
    {"bot", "assistant"},     {"model", "assistant"},       {"tool", "tool"},
    {"observation", "tool"},  {"function_response", "tool"}};

// A misspelt role would not count in the loss, and many templates would drop its turn.
std::string RoleOf(const TaskContext& context, const std::string& written) {
  const std::string name = Lowercase(StripWhitespace(written));
  for (const auto& [spelling, role] : kRoles) {
    if (name == spelling) return std::string(role);
  }
  const std::string& source = context.TemplateSource();
  Require(!name.empty() && (absl::StrContains(source, "'" + written + "'") ||
                            absl::StrContains(source, "\"" + written + "\"")),
          "the role '", Shortened(written),
          "' is unknown; use system, user, assistant or tool, or one that the chat template names");
  return written;
}

std::string ContentText(const Json& content) {
  if (content.is_number()) return content.ToString();
  if (!content.Is<Json::Array>()) return content.AsString();
  std::string text;
  for (const Json& part : content.AsArray()) {
    if (part.Is<std::string>()) {
      text += part.AsString();
      continue;
    }
    Require(part["text"].Is<std::string>(), "a part of the type '",
            Shortened(part.String("type", "")), "' has no \"text\", and only text is supported");
    text += part["text"].AsString();
  }
  return text;
}

Json ReadMessage(const TaskContext& context, Json message) {
  for (const auto& [other, usual] : {std::pair{"from", "role"}, {"value", "content"}}) {
    if (!message[usual].is_null() || message[other].is_null()) continue;
    message.Set(usual, message[other]);
    message.Erase(other);
  }
  Require(!message["role"].is_null(), "it has no \"role\"");
  message.Set("role", RoleOf(context, message.String("role", "")));
  if (message["content"].is_null()) {
    Require(!message["tool_calls"].is_null(), "it has no \"content\"");
  } else {
    message.Set("content", WithContext("content", [&] { return ContentText(message["content"]); }));
  }
  Require(
      !IsAssistants(message) || (message.Double("weight", 1) == 1 && message.Bool("train", true)),
      "a \"weight\" other than 1 is not supported, nor is \"train\": false; to leave turns out of "
      "the loss, put them in the \"prompt\" of a row with a \"completion\"");
  Require(!IsFilled(message["tool_calls"]) || !context.HasChatTemplate() ||
              absl::StrContains(context.TemplateSource(), "tool_calls"),
          "the chat template has no place for \"tool_calls\"; write them in the content, or give "
          "another with --chat_template_path");
  return message;
}

// By whether the template's text has the member's name. Reasoning goes by several.
bool IsWritten(const TaskContext& context, std::string_view member) {
  const auto is_named = [&](std::string_view name) {
    return absl::StrContains(context.TemplateSource(), name);
  };
  if (member.starts_with("reasoning") || member == "thinking")
    return is_named("reasoning") || is_named("thinking");
  constexpr std::string_view kRead[] = {"role", "content", "from", "value", "weight", "train"};
  return std::ranges::count(kRead, member) != 0 || is_named(member);
}

}  // namespace

bool IsFilled(const Json& field) {
  if (field.Is<Json::Array>()) return !field.AsArray().empty();
  return field.Is<std::string>() ? !StripWhitespace(field.AsString()).empty() : !field.is_null();
}

void RemarkOnUnused(const TaskContext& context, const Row& row,
                    const std::vector<std::string_view>& used, DataFile& file) {
  for (const auto& [column, field] : row.fields()) {
    const auto is_this = [&](std::string_view name) { return SameName(name, column); };
    constexpr std::string_view kShared[] = {"system", "tools", "chat_template_kwargs"};
    if (!IsFilled(field) || std::ranges::any_of(kShared, is_this)) continue;
    if (std::ranges::none_of(used, is_this)) {
      file.Remark(absl::StrCat("the column '", Shortened(column), "' is not used"));
    } else if (HoldsMessages(field)) {
      const Json messages = Unquoted(field);
      for (const Json& message : messages.AsArray()) {
        if (!message.Is<Json::Object>()) continue;
        for (const auto& [member, value] : message.AsObject()) {
          if (IsFilled(value) && !IsWritten(context, member))
            file.Remark(absl::StrCat("the chat template leaves out the messages' '",
                                     Shortened(member), "'"));
        }
      }
    }
  }
}

Json Unquoted(const Json& field) {
  if (!field.Is<std::string>()) return field;
  if (StripWhitespace(field.AsString()).empty()) return {};
  return WithContext(field.AsString().starts_with("[{'")
                         ? "it has Python's quotes, so write it with json.dumps; read as JSON"
                         : "read as JSON",
                     [&] { return Json::Parse(field.AsString()); });
}

std::string OptionalText(const Row& row, std::string_view column) {
  return row.Find(column).is_null() ? "" : row.Text(column);
}

bool HoldsMessages(const Json& field) {
  const Json list = CatchErrors([&] { return Unquoted(field); }).value_or(Json());
  if (!list.Is<Json::Array>() || list.AsArray().empty()) return false;
  const Json& first = list.AsArray()[0];
  return first.Is<Json::Object>() &&
         (first.Has("role") || (first.Has("from") && first.Has("value")));
}

Json::Array ReadMessages(const TaskContext& context, const Json& field) {
  const Json list = Unquoted(field);
  Json::Array messages;
  for (const Json& message : list.AsArray()) {
    WithContext(absl::StrCat("message ", messages.size() + 1),
                [&] { messages.push_back(ReadMessage(context, message)); });
  }
  return messages;
}

Conversation ConversationOf(Json::Array messages, const Row& row) {
  const std::string system = OptionalText(row, "system");
  if (!system.empty() && (messages.empty() || messages[0]["role"] != Json("system")))
    messages.insert(messages.begin(), Message("system", system));
  Conversation conversation{std::move(messages)};
  WithContext("tools", [&] {
    // Some templates would describe how to call tools even for an empty list.
    if (Json tools = Unquoted(row.Find("tools")); !tools.is_null() && !tools.AsArray().empty())
      conversation.tools = std::move(tools);
  });
  WithContext("chat_template_kwargs", [&] {
    conversation.kwargs = Unquoted(row.Find("chat_template_kwargs"));
    if (!conversation.kwargs.is_null()) conversation.kwargs.AsObject();
  });
  return conversation;
}

}  // namespace lockstep::trainer
