// The classes that a model's configuration names, and those that the training files hold.
#pragma once

#include <string>
#include <vector>

#include "trainer/tasks/labels/class_names.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// The classes in config.json. None if it does not say how many there are.
ClassNames ClassesOfModel(const TaskContext& context);

struct LabelSurvey {
  std::vector<std::string> spellings;  // All that occur.
  std::vector<std::string> labels;     // One spelling of each, sorted: by value if all are numbers.
  bool tokenized = false;
};

// Reads the training files' labels. Throws for labels that look like slips, unless the model has
// them as its classes.
LabelSurvey SurveyLabels(const TaskContext& context, const ClassNames& model);

}  // namespace lockstep::trainer
