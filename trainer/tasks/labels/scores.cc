#include "trainer/tasks/labels/scores.h"

#include <cmath>

#include "absl/strings/str_replace.h"
#include "core/text.h"
#include "data/files/numbers.h"
#include "trainer/tasks/labels/label_column.h"
#include "trainer/tasks/labels/totals.h"

namespace lockstep::trainer {
namespace {

std::string_view NameOfMark(char mark) { return mark == '.' ? "point" : "comma"; }

// A file's way to write numbers.
class Notation {
 public:
  Notation(const DataFlags& flags, const DataFile& file) {
    if (!flags.decimal_mark.empty()) {
      mark_ = flags.decimal_mark[0];
      groups_ = true;
      evidence_ = "--decimal_mark gives";
      return;
    }
    DataFile survey(file.path(), file.dialect());
    ForEachLabel(flags, survey, nullptr, [&](const Row& row, const WrittenLabel& label) {
      if (!label.is_number) See(label.text, row.line());
    });
    // Semicolons come from the countries that write a point between thousands.
    if (mark_ == 0 && survey.delimiter() != ';') usual_mark_ = '.';
  }

  // Unset if it is no number.
  std::optional<double> ValueOf(const std::string& text) const {
    const std::optional<WrittenNumber> point = ParseNumber(text, '.');
    const std::optional<WrittenNumber> comma = ParseNumber(text, ',');
    if (!point && !comma) return std::nullopt;
    if (point && comma && point->exact == comma->exact) return point->value;
    const char mark = mark_ != 0 ? mark_ : usual_mark_;
    const std::optional<WrittenNumber>& number = mark == ',' ? comma : point;
    if (!number) Contradict(text, mark == ',' ? '.' : ',');
    // One stray "2,5" must not make every "3.125" a thousand times larger.
    Require(mark != 0 && (groups_ || !SeparatesWithMark(*number)), "the ",
            NameOfMark(point && point->separator == 0 ? '.' : ','), " in '", Shortened(text),
            "' could mark decimals or thousands; give --decimal_mark=. or --decimal_mark=,");
    return number->value;
  }

  // True if the number is read with a point only because that is usual.
  bool Assumes(const std::string& text) const {
    return mark_ == 0 && text.find('.') != std::string::npos && ParseNumber(text, ',');
  }

 private:
  static bool SeparatesWithMark(const WrittenNumber& number) {
    return number.separator == '.' || number.separator == ',';
  }

  // A score that reads with only one mark shows it.
  void See(const std::string& text, int64_t line) {
    const std::optional<WrittenNumber> point = ParseNumber(text, '.');
    const std::optional<WrittenNumber> comma = ParseNumber(text, ',');
    if (point.has_value() == comma.has_value()) return;
    const char mark = point ? '.' : ',';
    if (mark_ == 0) {
      mark_ = mark;
      evidence_ = absl::StrCat("'", Shortened(text), "' on line ", line, " needs");
    }
    if (mark != mark_) Contradict(text, mark);
    groups_ = groups_ || SeparatesWithMark(point ? *point : *comma);
  }

  [[noreturn]] void Contradict(const std::string& text, char mark) const {
    Fail("the score '", Shortened(text), "' needs a decimal ", NameOfMark(mark), ", and ",
         evidence_, " a ", NameOfMark(mark_), "; write all of a file's scores one way");
  }

  char mark_ = 0;
  char usual_mark_ = 0;  // Where no score shows it.
  bool groups_ = false;  // The other mark is known to separate thousands.
  std::string evidence_;
};

}  // namespace

void ReadScores(const DataFlags& flags, DataFile& file,
                const std::function<void(const Row&, float)>& visit) {
  std::optional<Notation> notation;
  if (file.strict()) notation.emplace(flags, file);
  TotalsCheck totals;
  std::string assumed;
  ForEachLabel(flags, file, nullptr, [&](const Row& row, const WrittenLabel& label) {
    const std::optional<double> score =
        notation && !label.is_number
            ? notation->ValueOf(label.text)
            : NumberOfLabel(absl::StrReplaceAll(label.text, {{",", "."}}), flags.reading);
    if (!score) Fail("the score '", Shortened(label.text), "' is not a number");
    if (std::abs(*score) > 1e30) Fail("the score ", Shortened(label.text), " is larger than 1e30");
    if (notation && !label.is_number && notation->Assumes(label.text)) {
      if (assumed.empty()) {
        assumed =
            absl::StrCat("read with a decimal point, as '", Shortened(label.text), "' is read as ",
                         *score, " (if points separate thousands, give --decimal_mark=,)");
      }
      file.Report(row.line(), assumed);
    }
    if (file.strict()) totals.Add(row, *score);
    visit(row, static_cast<float>(*score));
  });
}

}  // namespace lockstep::trainer
