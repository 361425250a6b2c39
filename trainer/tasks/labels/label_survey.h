// The classes that a model's configuration names, and those that the training files hold.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "trainer/tasks/labels/class_names.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// The classes in config.json. None if it does not say how many there are.
ClassNames ClassesOfModel(const TaskContext& context);

struct LabelSurvey {
  std::vector<std::string> spellings;  // All that occur.

  // One spelling of each, in the order that a file records, or else sorted: by value if all are
  // numbers.
  std::vector<std::string> labels;
  bool tokenized = false;
};

// Gives `add` every label of a file whose rows have lists of them.
using LabelWalk = std::function<void(
    DataFile& file, const std::function<void(const Row&, const std::string&)>& add)>;

// Reads the training files' labels: one on each row, or those that `walk` gives. Throws for labels
// that look like slips, unless the model has them as its classes.
LabelSurvey SurveyLabels(const TaskContext& context, const ClassNames& model,
                         const LabelWalk& walk);

}  // namespace lockstep::trainer
