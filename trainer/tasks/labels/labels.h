// The classes or scores that a task's labels stand for.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "trainer/tasks/glue.h"
#include "trainer/tasks/labels/class_names.h"
#include "trainer/tasks/labels/label_survey.h"
#include "trainer/tasks/scoring/correlations.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {

// A label's value is its class's id, or its score.
class Labels {
 public:
  static Labels Scores() { return {}; }

  // Takes the classes from the GLUE task, else from the training file, else from the model. The
  // model's order is kept wherever its names match.
  // `walk` is for rows that have lists of labels.
  static Labels Classes(const TaskContext& context, const LabelWalk& walk = nullptr);

  // Classes that have no names in the data. They keep the model's, if it has as many.
  static Labels Numbered(const TaskContext& context, size_t count);

  bool are_scores() const { return names().empty(); }
  const std::vector<std::string>& names() const { return classes_.names(); }

  // What became of the model's head, if the classes are not its own. Otherwise empty.
  std::string NoteOnHead(bool is_new) const;

  // Visits each row with its label's value, which a test file's rows lack. Throws for a label that
  // is not among the classes, or that training never saw.
  void Read(const DataFlags& flags, DataFile& file, Split split,
            const std::function<void(const Row&, std::optional<float>)>& visit) const;

  // The class of one label in a list. Throws if it is none.
  int IdOfListed(const std::string& label) const;

  // The class of an example, or zero for a score.
  int64_t Stratum(const Example& example) const {
    return are_scores() ? 0 : static_cast<int64_t>(example.value.at(0));
  }

  // All that Read depends on, besides the flags.
  Json Key() const;

  // Writes the head's size and the labels' names.
  void Configure(Json& config) const;

  // Adds to `out` the metrics of the classes or the scores, and a GLUE task's own.
  void Score(const metrics::Values& predicted, const metrics::Values& gold, const GlueTask* glue,
             Json& out) const;

  // For Scorer::Report.
  std::string Report(const metrics::Values& predicted, const metrics::Values& gold) const;

 private:
  void Name(ClassNames classes, Reading reading);
  void Survey(const TaskContext& context, const ClassNames& model, const LabelWalk& walk);
  std::optional<int> IdOf(const std::string& label) const;
  [[noreturn]] void RefuseLabel(const std::string& label) const;

  ClassNames classes_;
  ClassNames numbers_;               // 0, 1, 2 and so on, where a file may have them for the names.
  std::vector<int> ids_of_numbers_;  // The class that each stands for.
  std::vector<bool> trained_;        // By class. Empty if no training file was surveyed.
  std::optional<std::vector<std::string>> replaced_;  // The model's classes, if they gave way.
};

}  // namespace lockstep::trainer
