// Classification in which a row has any number of classes.
#pragma once

#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// True if the training rows have lists of labels, or else if the model is for such rows.
bool HasSeveralLabels(const TaskContext& context);

std::unique_ptr<Task> MakeMultiLabel(const TaskContext& context);

}  // namespace lockstep::trainer
