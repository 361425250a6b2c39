// The labels of a file's rows, as they are written.
#pragma once

#include <functional>
#include <string>

#include "trainer/tasks/labels/class_names.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// The columns of a task on sentences or sentence pairs. A test file needs no label.
RowFormat SentenceFormat(const DataFlags& flags, Split split);

struct WrittenLabel {
  std::string text;
  bool is_number;  // It was a JSON number, which leaves no doubt about its value.
};

// True for a label such as "-" or "?". Among numbers it marks a missing value, but among words it
// may be a class.
bool IsSignOfNothing(const std::string& label);

// The text of one item in a list of labels. Throws for an item that is no label.
std::string ListedLabel(const Json& item);

// Of --tag_names.
std::vector<std::string> TagNames(const DataFlags& flags);

// Visits the rows that have a label. Any other is an error, or under --skip_unlabelled_rows is
// reported. A marker such as NA is no label, unless it is among `classes`. For scores,
// `classes` is null.
void ForEachLabel(const DataFlags& flags, DataFile& file, const ClassNames* classes,
                  const std::function<void(const Row&, const WrittenLabel&)>& visit,
                  bool signs_are_classes = false);

}  // namespace lockstep::trainer
