// Rows with a "chosen" and a "rejected" answer to one prompt, with the ids that TRL gives.
#pragma once

#include <array>

#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// The columns of the two answers, in the order that a pair has them.
inline constexpr const char* kAnswerColumns[] = {"chosen", "rejected"};

// A pair is one Example: the prompt with its chosen answer, and then with its rejected one, which
// begins at `word_starts[0]`. Only the answers have labels.
Example JoinPair(Example chosen, const Example& rejected);

// An empty Example gives two empty ones.
std::array<Example, 2> SplitPair(const Example& pair);

// Sends a pair for each row, and returns how many it truncated.
int64_t ReadPreferences(const TaskContext& context, DataFile& file, const ExampleSink& add);

}  // namespace lockstep::trainer
