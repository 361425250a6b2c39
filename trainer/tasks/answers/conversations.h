// Conversations as files have them, in the one form that chat templates take.
#pragma once

#include "data/chat/chat_template.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// True for a list that begins with a message, or a string that holds one as JSON.
bool HoldsMessages(const Json& field);

// `field` is a list of messages with "role" and "content", or ShareGPT's "from" and "value", or a
// string that holds the list as JSON. The result has the usual roles, and strings for content.
Json::Array ReadMessages(const TaskContext& context, const Json& field);

// `messages` with the row's "tools" and "chat_template_kwargs". The row's "system" becomes their
// first turn, unless they have such a turn.
Conversation ConversationOf(Json::Array messages, const Row& row);

inline Json Message(std::string_view role, std::string content) {
  return Json::Object{{"role", role}, {"content", std::move(content)}};
}

inline bool IsAssistants(const Json& message) { return message["role"] == Json("assistant"); }

// Where rows of several kinds share a table, each leaves the others' cells empty or null.
bool IsFilled(const Json& field);

// Tells the user what the row has that the model will not see: columns other than `used` and those
// of ConversationOf, and members of its messages.
void RemarkOnUnused(const TaskContext& context, const Row& row,
                    const std::vector<std::string_view>& used, DataFile& file);

// A string that holds JSON gives that, as a table's cell must. A blank one gives null.
Json Unquoted(const Json& field);

// As Row::Text, but empty for a field that is missing or null.
std::string OptionalText(const Row& row, std::string_view column);

}  // namespace lockstep::trainer
