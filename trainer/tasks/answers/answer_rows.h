// Rows that hold an answer to learn: chat, prompt and completion, and Alpaca.
#pragma once

#include "trainer/tasks/answers/row_kinds.h"
#include "trainer/tasks/token_rows.h"

namespace lockstep::trainer {

// Sends the row's example, unless no token of it would count. Returns true if it sent one that is
// truncated.
bool AddAnswerRow(const TaskContext& context, RowKind kind, const Row& row, DataFile& file,
                  const ExampleSink& add);

struct Question {
  Ids ids;
  bool is_chat = false;  // It went through the chat template.
};

// The row without its answer, if it has one: the completion, or the assistant's last turn.
Question ReadQuestion(const TaskContext& context, RowKind kind, const Row& row, DataFile& file);

}  // namespace lockstep::trainer
