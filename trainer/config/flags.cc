#include "trainer/config/flags.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/error.h"
#include "core/text.h"
#include "io/json.h"
#include "trainer/config/faults.h"
#include "trainer/config/flag_table.h"

namespace lockstep::trainer {
namespace {

// Each value that a flag with choices takes, and the choice that it stands for.
std::vector<std::pair<std::string_view, std::string_view>> Spellings(const Flag& flag) {
  std::vector<std::pair<std::string_view, std::string_view>> spellings;
  for (const std::string_view choice : WordsIn(flag.choices))
    spellings.emplace_back(choice, choice);
  for (const std::string_view synonym : WordsIn(flag.synonyms))
    spellings.push_back(absl::StrSplit(synonym, '='));
  return spellings;
}

std::string ChoicesText(const Flag& flag) {
  return absl::StrJoin(Spellings(flag), ", ", [](std::string* out, const auto& spelling) {
    absl::StrAppend(out, spelling.first);
  });
}

// Parses `text` into a flag's field.
struct Setter {
  void operator()(bool* field) const {
    Require(absl::SimpleAtob(text, field), "it must be true or false");
  }

  void operator()(int64_t* field) const {
    Require(absl::SimpleAtoi(text, field), "it must be a whole number");
    CheckRange(static_cast<double>(*field));
  }

  void operator()(double* field) const {
    Require(absl::SimpleAtod(text, field) && std::isfinite(*field), "it must be a number");
    CheckRange(*field);
    Require(!flag.Has(Flag::kStepsOrShare) || *field < 1 || *field == std::trunc(*field),
            "it must be a whole number, or a share below 1");
  }

  void operator()(std::string* field) const {
    *field = text;
    if (flag.choices.empty()) return;
    for (const auto& [spelling, choice] : Spellings(flag)) {
      if (text != spelling) continue;
      *field = choice;
      return;
    }
    Fail("it must be one of: ", ChoicesText(flag));
  }

  void CheckRange(double value) const {
    Require(value > 0 || flag.least != 1e-9, "it must be above 0");
    Require(value >= flag.least, "it must be at least ", flag.least);
    Require(value <= flag.most, "it must be at most ", ShortestDigits(flag.most));
  }

  const Flag& flag;
  const std::string& text;
};

std::string TextOf(const Flag::Value& value) {
  return std::visit(
      []<typename T>(const T& held) -> std::string {
        if constexpr (std::is_same_v<T, bool>) {
          return held ? "true" : "false";
        } else if constexpr (std::is_same_v<T, double>) {
          return ShortestDigits(held);
        } else {
          return absl::StrCat(held);
        }
      },
      value);
}

// For the help. Empty where the default only stands for "unset".
std::string DefaultText(const Flag& flag) {
  if (flag.Has(Flag::kImplied)) return "";
  const std::string text = TextOf(flag.Default());
  return text == "-1" || (text == "0" && flag.least > 0) ? "" : text;
}

}  // namespace

bool TakesFlag(int command, std::string_view name) {
  const Flag* flag = FindFlag(name);
  return flag != nullptr && (flag->commands & command) != 0;
}

void SetFlag(Options& options, std::string_view name, const std::string& text) {
  const Flag& flag = *FindFlag(name);
  const auto set = [&](auto* field) {
    auto value = *field;  // A value that is refused leaves no trace.
    Setter{flag, text}(&value);
    *field = std::move(value);
  };
  WithContext(absl::StrCat("--", name, "=", text), [&] { std::visit(set, flag.field(options)); });
  options.given.emplace(flag.name);
}

std::string FlagText(const Options& options, std::string_view name) {
  return TextOf(FindFlag(name)->ValueIn(options));
}

std::vector<std::string> RepeatedTexts(const std::string& value) {
  std::vector<std::string> texts;
  if (value.starts_with("[\"") || value == "[]") {
    const Json list = Json::Parse(value);
    for (const Json& text : list.AsArray()) texts.push_back(text.AsString());
  } else if (!value.empty()) {
    Require(absl::CUnescape(value, &texts.emplace_back()),
            "a backslash begins an escape, such as \\n; write two for a backslash itself");
  }
  return texts;
}

int64_t MemoryBudget(const MemoryFlags& memory) {
  if (memory.memory_budget.empty()) return 0;
  const std::string text = absl::AsciiStrToLower(memory.memory_budget);
  const size_t letters = std::min(text.find_first_of("bkmgt"), text.size());
  const std::string_view unit = std::string_view(text).substr(letters);
  const size_t power = unit.empty() ? 0 : std::string_view("bkmgt").find(unit[0]);
  const std::string_view rest = unit.substr(std::min<size_t>(1, unit.size()));
  double number = 0;
  const bool parses = absl::SimpleAtod(text.substr(0, letters), &number) &&
                      (rest.empty() || rest == "b" || rest == "ib");
  const double bytes = number * std::pow(rest == "b" ? 1000 : 1024, power);
  Require(parses && bytes >= 0x1p16 && bytes < 0x1p62, "--memory_budget=", memory.memory_budget,
          ": give a size with its unit, as in 16GiB or 500MB");
  return static_cast<int64_t>(bytes);
}

std::string FlagHelp(int command) {
  std::string help;
  std::string_view heading;
  for (const Flag& flag : AllFlags()) {
    if ((flag.commands & command) == 0) continue;
    if (std::exchange(heading, flag.heading) != flag.heading)
      absl::StrAppend(&help, "\n", heading, ":\n");
    absl::StrAppendFormat(&help, "  --%-28s %s", flag.name, flag.help);
    if (!DefaultText(flag).empty()) absl::StrAppend(&help, " (", DefaultText(flag), ")");
    if (!flag.choices.empty()) absl::StrAppendFormat(&help, "\n%33s%s", "", ChoicesText(flag));
    help += '\n';
  }
  return help + "\nFlags may also come from --flagfile=FILE, one on each line.\n";
}

void RefuseFlags(const Options& options, const std::vector<std::string_view>& flags,
                 std::string_view reason) {
  Faults faults;
  for (const std::string_view name : flags) {
    const Flag& flag = *FindFlag(name);
    faults.Check(!options.Given(name) || flag.ValueIn(options) == flag.Default(), "--", name,
                 " has no effect ", reason);
  }
  faults.Throw();
}

}  // namespace lockstep::trainer
