// A prompt and its completion as token ids, with the ids that TRL gives.
#pragma once

#include "trainer/tasks/token_rows.h"

namespace lockstep::trainer {

// A prompt or a completion. A table can hold messages only as JSON in a cell, if `may_be_quoted`.
Json TextOrMessages(const Row& row, std::string_view column, bool may_be_quoted);

// Tells the user what a prompt that is a string goes without.
void RemarkOnPrompt(const TaskContext& context, const Json& prompt, const Row& row, DataFile& file);

// `prompt` and `completion` are both strings, or both lists of messages as a file has them. Strings
// are joined, and get the end token. Messages go through the chat template, with the row's
// "system", "tools" and "chat_template_kwargs".
//
// The labels are kIgnoreLabel up to where the ids part from those of the prompt alone. That is
// before the prompt's end if a token spans the join, and then `prompt_changed` is set. Nothing is
// truncated.
Example EncodeCompletion(const TaskContext& context, const Json& prompt, const Json& completion,
                         const Row& row, bool* prompt_changed = nullptr);

// The ids after which a model writes the completion.
Ids EncodePrompt(const TaskContext& context, const Json& prompt, const Row& row);

// What truncation took from an example, from least to most.
enum class Truncation : uint8_t { kNone, kUncountedTokens, kPartOfAnswer, kWholeAnswer };

// Keeps the first `length` ids and labels. The answer is the labels that count.
Truncation KeepStart(Example& example, int64_t length);

// Tells the user of a row whose answer was cut off, or that is skipped for having lost all of it.
void ReportTruncation(const TaskContext& context, Truncation truncation, const Row& row,
                      DataFile& file);

}  // namespace lockstep::trainer
