// Precision, recall and F1 as scikit-learn has them, and tables of them for people. A ratio that
// has nothing to divide by is zero.
#pragma once

#include <string>
#include <vector>

#include "trainer/tasks/task.h"

namespace lockstep::trainer::metrics {

using Values = std::vector<double>;

struct ClassTotals {
  double Precision() const { return right == 0 ? 0 : right / predicted; }
  double Recall() const { return right == 0 ? 0 : right / gold; }
  double F1() const { return right == 0 ? 0 : 2 * right / (predicted + gold); }

  std::string name;
  double right = 0;
  double predicted = 0;
  double gold = 0;
};

using Classes = std::vector<ClassTotals>;

// Counts one for the class `id` under `total`, which is "right", "predicted" or "gold".
void TallyClass(const char* total, size_t id, Tally& tally);
Classes TalliedClasses(const std::vector<std::string>& names, const Tally& tally);

// Without those that are neither predicted nor gold.
Classes Occurring(Classes classes);

// The classes that occur in rows which have one each.
Classes CountClasses(const std::vector<std::string>& names, const Values& predicted,
                     const Values& gold);

// All of them as one class.
ClassTotals Pooled(const Classes& classes);

// Sets `prefix` with "precision", "recall" and "f1" after it, and then `suffix`.
void SetRatios(const ClassTotals& totals, const std::string& prefix, Json& out,
               const std::string& suffix = "");

// Sets eval_macro_f1 and eval_f1/NAME, and the same of precision and recall, and eval_support/NAME.
// Past 100 classes, it sets only the macro averages.
void SetClassMetrics(const Classes& classes, Json& out);

// True for a name that SetClassMetrics gives to one class.
bool IsOfOneClass(std::string_view metric);

// These two give Markdown. With many classes, they show the most frequent.
std::string ClassTable(Classes classes);
std::string ConfusionTable(const std::vector<std::string>& names, const Values& predicted,
                           const Values& gold);

// The area under the curve of precision against recall. `gold` is 0 or 1.
double AveragePrecision(const Values& scores, const Values& gold);

}  // namespace lockstep::trainer::metrics
