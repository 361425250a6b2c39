// What the data say about the task, where the flags and the model leave it open.
#pragma once

#include <string_view>

#include "trainer/config/options.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// For training a base model: "classification", "token_classification" or "dpo", if the data or the
// flags make no sense for plain language modelling. Otherwise empty. Unless the model
// `reads_plain_text`, any labels will do.
std::string_view TaskOfData(const Options& options, bool reads_plain_text);

// True if the rows have classes or scores, under any usual names.
bool HasLabelledTexts(const Options& options, bool as_pairs = false);

// For a model with one logit: true if training is meant to teach it yes or no, and not a score.
bool TrainsReranker(const TaskContext& context);

// Warns if the rows have labels, which the language model's `task` will not read.
void ReportUnusedLabels(const Options& options, std::string_view task, bool can_classify);

}  // namespace lockstep::trainer
