#include "trainer/config/flags.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/error.h"
#include "core/text.h"
#include "data/files/line_reader.h"
#include "data/unicode.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/foreign_flags.h"

namespace lockstep::trainer {
namespace {

constexpr int kMaxFlagFiles = 32;

const Flag& FlagFor(int command, std::string_view spelling) {
  const std::string name = absl::StrReplaceAll(spelling, {{"-", "_"}});
  if (const Flag* flag = FindFlag(name)) {
    Require((flag->commands & command) != 0, "--", spelling,
            " has no effect on this command; remove it");
    return *flag;
  }
  const std::string_view advice = AdviceOnForeignFlag(name);
  Require(advice.empty(), "Lockstep has no --", spelling, ": ", advice);
  std::vector<std::string> names;
  for (const Flag& flag : AllFlags()) {
    if ((flag.commands & command) != 0) names.emplace_back(flag.name);
  }
  Fail("unknown flag --", spelling, "; did you mean --", NearestWord(name, names), "?");
}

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
    Require(value >= flag.least, "it must be at least ", flag.least);
    Require(value <= flag.most, "it must be at most ", ShortestDigits(flag.most));
  }

  const Flag& flag;
  const std::string& text;
};

// A flag on each line, as --name=value or --name value. The value runs to the end of the line.
std::vector<std::string> ReadFlagFile(const std::string& path) {
  std::vector<std::string> arguments;
  LineReader reader(path);
  for (std::string line; reader.Next(line);) {
    const std::string_view text = StripWhitespace(line);
    if (text.empty() || text.starts_with('#')) continue;
    Require(text.starts_with("--"), Location(path, reader.number()),
            ": expected a flag, as in --name=value");
    const size_t end = text.find_first_of("= \t");
    arguments.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) continue;
    std::string_view value = StripWhitespace(text.substr(end + 1));
    if (value.size() >= 2 && value.front() == value.back() &&
        (value[0] == '"' || value[0] == '\'')) {
      value = value.substr(1, value.size() - 2);
    }
    absl::StrAppend(&arguments.back(), "=", value);
  }
  return arguments;
}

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
  WithContext(absl::StrCat("--", name, "=", text),
              [&] { std::visit(Setter{flag, text}, flag.field(options)); });
  options.given.emplace(flag.name);
}

std::string FlagText(const Options& options, std::string_view name) {
  return TextOf(FindFlag(name)->ValueIn(options));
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

Options ParseFlags(int command, const std::vector<std::string>& arguments) {
  Options options;
  std::deque<std::string> rest(arguments.begin(), arguments.end());
  const auto take = [&] {
    std::string first = std::move(rest.front());
    rest.pop_front();
    return first;
  };
  for (int files = 0; !rest.empty();) {
    const std::string argument = take();
    Require(argument.starts_with("--"), "unexpected argument '", argument,
            "'; a flag is written --name=value");
    const size_t equals = argument.find('=');
    const std::string name = argument.substr(2, equals - 2);
    std::optional<std::string> value;
    if (equals != std::string::npos) {
      value = argument.substr(equals + 1);
    } else if (!rest.empty() && !rest.front().starts_with("--")) {
      value = take();
    }
    const Flag* flag = name == "flagfile" ? nullptr : &FlagFor(command, name);
    if (!value && flag && std::holds_alternative<bool>(flag->Default())) value = "true";
    while (value && flag && flag->Has(Flag::kList) && !rest.empty() &&
           !rest.front().starts_with("--")) {
      absl::StrAppend(&*value, " ", take());
    }
    if (!value) Fail("--", name, " needs a value");
    if (flag == nullptr) {
      Require(++files <= kMaxFlagFiles, "--flagfile=", *value, " includes itself");
      const std::vector<std::string> inner = ReadFlagFile(*value);
      rest.insert(rest.begin(), inner.begin(), inner.end());
      continue;
    }
    SetFlag(options, flag->name, *value);
  }
  return options;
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
  for (const std::string_view name : flags) {
    const Flag& flag = *FindFlag(name);
    Require(!options.Given(name) || flag.ValueIn(options) == flag.Default(), "--", name,
            " has no effect ", reason);
  }
}

}  // namespace lockstep::trainer
