// The kinds of row that a causal language model reads, told by their fields.
#pragma once

#include <optional>

#include "trainer/tasks/task.h"

namespace lockstep::trainer {

enum class RowKind : uint8_t { kTokenized, kText, kChat, kCompletion, kAlpaca };

// Tells the kind of each row of one file, and reports any that the user may not expect.
class RowKinds {
 public:
  RowKinds(const TaskContext& context, DataFile& file, Split split)
      : context_(context), file_(file), split_(split) {}

  // The columns that the file may have.
  RowFormat Format() const;

  RowKind Of(const Row& row);

 private:
  RowKind ByFields(const Row& row) const;

  const TaskContext& context_;
  DataFile& file_;
  Split split_;
  std::optional<RowKind> first_;
};

// Of a chat row: "messages", or else ShareGPT's "conversations".
std::string_view MessagesColumn(const Row& row);

}  // namespace lockstep::trainer
