// Has a task read its files, and accounts for every row that gives no example.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "trainer/config/options.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// What the flags say about how the files are written.
Dialect DialectOf(const Options& options);

// Is called for each row, once the task has read it.
using RowListener = std::function<void(const DataFile& file, const Row& row, bool gave_example)>;

// Sends the files' examples to `add`. Returns notes on skipped and truncated rows, to keep with
// them. `listener` may be null.
Json ReadFiles(const Task& task, const TaskContext& context, const std::vector<std::string>& paths,
               Split split, const ExampleSink& add, const RowListener& listener);

// The first of those notes, each on a line of its own, to end a message with.
std::string ReportsIn(const Json& notes);

// Prints the notes of ReadFiles that `dataset` keeps. `name` stands for all the files, and `paths`
// for each.
void ReportReading(const std::string& name, const std::vector<std::string>& paths,
                   const Dataset& dataset);

}  // namespace lockstep::trainer
