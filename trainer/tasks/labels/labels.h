// The labels of a classification or regression task.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "trainer/tasks/glue.h"
#include "trainer/tasks/labels/class_names.h"
#include "trainer/tasks/metrics.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// A label's value is its class's id, or its score.
class Labels {
 public:
  static Labels Scores() { return {}; }

  // Takes the classes from the GLUE task, else from the training file, else from the model. The
  // model's order is kept wherever its names match.
  static Labels Classes(const TaskContext& context);

  bool are_scores() const { return names().empty(); }
  const std::vector<std::string>& names() const { return classes_.names(); }

  // What became of the model's head, if the classes are not its own. Otherwise empty.
  std::string NoteOnHead(bool is_new) const;

  // Visits each row with its label's value, which a test file's rows lack. Throws for a label that
  // is not among the classes, or that training never saw.
  void Read(const DataFlags& flags, DataFile& file, Split split,
            const std::function<void(const Row&, std::optional<float>)>& visit) const;

  // All that Read depends on, besides the flags.
  Json Key() const;

  // Writes the head's size and the labels' names.
  void Configure(Json& config) const;

  // Adds to `out` the accuracy or the correlations, and a GLUE task's own metric.
  void Score(const metrics::Values& predicted, const metrics::Values& gold, const GlueTask* glue,
             Json& out) const;

 private:
  void Name(ClassNames classes, Reading reading);
  void Survey(const TaskContext& context, const ClassNames& model);
  std::optional<int> IdOf(const std::string& label) const;

  ClassNames classes_;
  ClassNames numbers_;               // 0, 1, 2 and so on, where a file may have them for the names.
  std::vector<int> ids_of_numbers_;  // The class that each stands for.
  std::vector<bool> trained_;        // By class. Empty if no training file was surveyed.
  std::optional<std::vector<std::string>> replaced_;  // The model's classes, if they gave way.
};

}  // namespace lockstep::trainer
