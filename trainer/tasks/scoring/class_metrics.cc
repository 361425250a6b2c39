#include "trainer/tasks/scoring/class_metrics.h"

#include <algorithm>
#include <array>
#include <map>

#include "absl/strings/str_format.h"
#include "core/text.h"
#include "io/markdown.h"

namespace lockstep::trainer::metrics {
namespace {

constexpr size_t kMostLogged = 100;
constexpr size_t kMostRows = 20;
constexpr size_t kMostColumns = 10;

std::string CountText(double count) { return absl::StrFormat("%.0f", count); }

double MacroAverage(const Classes& classes, double (ClassTotals::*ratio)() const) {
  double sum = 0;
  for (const ClassTotals& one : classes) sum += (one.*ratio)();
  return classes.empty() ? 0 : sum / static_cast<double>(classes.size());
}

using Confusions = std::map<std::pair<size_t, size_t>, double>;  // By gold and predicted class.

std::string CommonestMistakes(const std::vector<std::string>& names, const Confusions& counts) {
  std::vector<std::pair<std::pair<size_t, size_t>, double>> mistakes(counts.begin(), counts.end());
  std::erase_if(mistakes, [](const auto& one) { return one.first.first == one.first.second; });
  std::ranges::stable_sort(mistakes, std::greater(), [](const auto& one) { return one.second; });
  mistakes.resize(std::min(mistakes.size(), kMostColumns));
  TextRows rows = {{"true class", "most often taken for", "rows"}};
  for (const auto& [pair, count] : mistakes)
    rows.push_back({Shortened(names[pair.first]), Shortened(names[pair.second]), CountText(count)});
  return mistakes.empty() ? "" : MarkdownTable(rows);
}

}  // namespace

void TallyClass(const char* total, size_t id, Tally& tally) {
  tally[total].push_back(static_cast<double>(id));
}

Classes TalliedClasses(const std::vector<std::string>& names, const Tally& tally) {
  Classes classes;
  for (const std::string& name : names) classes.push_back({name});
  for (const auto& [name, total] : {std::pair{"right", &ClassTotals::right},
                                    {"predicted", &ClassTotals::predicted},
                                    {"gold", &ClassTotals::gold}}) {
    if (!tally.contains(name)) continue;
    for (const double id : tally.at(name)) ++(classes.at(static_cast<size_t>(id)).*total);
  }
  return classes;
}

Classes Occurring(Classes classes) {
  std::erase_if(classes, [](const ClassTotals& one) { return one.predicted + one.gold == 0; });
  return classes;
}

Classes CountClasses(const std::vector<std::string>& names, const Values& predicted,
                     const Values& gold) {
  Tally tally = {{"predicted", predicted}, {"gold", gold}};
  for (size_t i = 0; i < gold.size(); ++i) {
    if (predicted[i] == gold[i]) tally["right"].push_back(gold[i]);
  }
  return Occurring(TalliedClasses(names, tally));
}

ClassTotals Pooled(const Classes& classes) {
  ClassTotals all;
  for (const ClassTotals& one : classes) {
    all.right += one.right;
    all.predicted += one.predicted;
    all.gold += one.gold;
  }
  return all;
}

void SetRatios(const ClassTotals& totals, const std::string& prefix, Json& out,
               const std::string& suffix) {
  out.Set(absl::StrCat(prefix, "precision", suffix), totals.Precision());
  out.Set(absl::StrCat(prefix, "recall", suffix), totals.Recall());
  out.Set(absl::StrCat(prefix, "f1", suffix), totals.F1());
}

void SetClassMetrics(const Classes& classes, Json& out) {
  out.Set("eval_macro_precision", MacroAverage(classes, &ClassTotals::Precision));
  out.Set("eval_macro_recall", MacroAverage(classes, &ClassTotals::Recall));
  out.Set("eval_macro_f1", MacroAverage(classes, &ClassTotals::F1));
  if (classes.size() > kMostLogged) return;
  for (const ClassTotals& one : classes) {
    SetRatios(one, "eval_", out, "/" + one.name);
    out.Set("eval_support/" + one.name, static_cast<int64_t>(one.gold));
  }
}

bool IsOfOneClass(std::string_view metric) {
  return std::ranges::any_of(
      std::array{"eval_precision/", "eval_recall/", "eval_f1/", "eval_support/"},
      [&](const char* prefix) { return metric.starts_with(prefix); });
}

std::string ClassTable(Classes classes) {
  const auto ratio = [](double value) { return absl::StrFormat("%.3f", value); };
  const std::vector<std::string> averages = {
      classes.size() > kMostRows ? absl::StrCat("macro average of ", classes.size())
                                 : "macro average",
      ratio(MacroAverage(classes, &ClassTotals::Precision)),
      ratio(MacroAverage(classes, &ClassTotals::Recall)),
      ratio(MacroAverage(classes, &ClassTotals::F1)), CountText(Pooled(classes).gold)};
  if (classes.size() > kMostRows) {
    std::ranges::stable_sort(classes, std::greater(), &ClassTotals::gold);
    classes.resize(kMostRows);
  }
  TextRows rows = {{"class", "precision", "recall", "F1", "support"}};
  for (const ClassTotals& one : classes) {
    rows.push_back({Shortened(one.name), ratio(one.Precision()), ratio(one.Recall()),
                    ratio(one.F1()), CountText(one.gold)});
  }
  if (classes.size() > 1) rows.push_back(averages);
  return MarkdownTable(rows);
}

std::string ConfusionTable(const std::vector<std::string>& names, const Values& predicted,
                           const Values& gold) {
  Confusions counts;
  for (size_t i = 0; i < gold.size(); ++i)
    ++counts[{static_cast<size_t>(gold[i]), static_cast<size_t>(predicted[i])}];
  if (names.size() > kMostColumns) return CommonestMistakes(names, counts);
  TextRows rows = {{"true class, and predicted:"}};
  for (size_t row = 0; row < names.size(); ++row) {
    rows[0].push_back(Shortened(names[row]));
    rows.push_back({Shortened(names[row])});
    for (size_t column = 0; column < names.size(); ++column)
      rows.back().push_back(CountText(counts[{row, column}]));
  }
  return MarkdownTable(rows);
}

double AveragePrecision(const Values& scores, const Values& gold) {
  std::map<double, ClassTotals, std::greater<>> by_score;
  for (size_t i = 0; i < scores.size(); ++i) {
    by_score[scores[i]].right += gold[i];
    ++by_score[scores[i]].predicted;
  }
  ClassTotals above;
  double area = 0;
  for (const auto& [score, tied] : by_score) {
    above = Pooled({above, tied});
    area += tied.right * above.Precision();
  }
  return area == 0 ? 0 : area / above.right;
}

}  // namespace lockstep::trainer::metrics
