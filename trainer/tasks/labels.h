// The labels of a classification or regression task.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "trainer/glue.h"
#include "trainer/task.h"
#include "trainer/tasks/metrics.h"

namespace lockstep::trainer {

// The columns of a task on sentences or sentence pairs. A test file needs no label.
RowFormat SentenceFormat(const Options& options, Split split);

// A label's value is its class's id, or its score.
class Labels {
 public:
  static Labels Scores() { return {}; }

  // From the GLUE task, else the training file, else the model. The model's order is kept wherever
  // its names match.
  static Labels Classes(const TaskContext& context);

  bool are_scores() const { return names_.empty(); }
  const std::vector<std::string>& names() const { return names_; }

  // Throws for a label that is not among the classes, or that training never saw.
  float Read(const Row& row, const std::string& column) const;

  // All that Read depends on.
  Json Key() const;

  // Writes the head's size and the labels' names.
  void Configure(Json& config) const;

  // The accuracy or the correlations, and a GLUE task's own metric.
  void Score(const metrics::Values& predicted, const metrics::Values& gold, const GlueTask* glue,
             Json& out) const;

 private:
  void Name(std::vector<std::string> names);
  void Survey(const TaskContext& context, const std::vector<std::string>& model_names);

  std::vector<std::string> names_;
  std::map<std::string, int> ids_;  // By every lower-case spelling that a file may use.
};

}  // namespace lockstep::trainer
