#include "trainer/flags.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/error.h"
#include "core/text.h"
#include "data/line_reader.h"
#include "data/unicode.h"
#include "trainer/flag_table.h"

namespace lockstep::trainer {
namespace {

constexpr int kMaxFlagFiles = 32;

const Flag* FindFlag(std::string_view name) {
  for (const FlagGroup& group : FlagGroups()) {
    const auto found = std::ranges::find(group.flags, name, &Flag::name);
    if (found != group.flags.end()) return &*found;
  }
  return nullptr;
}

const Flag& FlagFor(int command, std::string_view spelling) {
  const std::string name = absl::StrReplaceAll(spelling, {{"-", "_"}});
  if (const Flag* flag = FindFlag(CanonicalFlagName(name))) {
    Require((flag->commands & command) != 0, "--", spelling,
            " has no effect on this command; remove it");
    return *flag;
  }
  std::vector<std::string> names;
  for (const FlagGroup& group : FlagGroups()) {
    for (const Flag& flag : group.flags) {
      if ((flag.commands & command) != 0) names.emplace_back(flag.name);
    }
  }
  Fail("unknown flag --", spelling, "; did you mean --", NearestWord(name, names), "?");
}

struct Setter {
  void operator()(bool Options::* field) const {
    Require(absl::SimpleAtob(text, &(options.*field)), "it must be true or false");
  }

  void operator()(int64_t Options::* field) const {
    Require(absl::SimpleAtoi(text, &(options.*field)), "it must be a whole number");
    CheckRange(static_cast<double>(options.*field));
  }

  void operator()(double Options::* field) const {
    Require(absl::SimpleAtod(text, &(options.*field)) && std::isfinite(options.*field),
            "it must be a number");
    CheckRange(options.*field);
  }

  void operator()(std::string Options::* field) const {
    Require(flag.choices.empty() || std::ranges::find(flag.choices, text) != flag.choices.end(),
            "it must be one of: ", absl::StrJoin(flag.choices, ", "));
    options.*field = text;
  }

  void CheckRange(double value) const {
    Require(value >= flag.least, "it must be at least ", flag.least);
    Require(value <= flag.most, "it must be at most ", ShortestDigits(flag.most));
  }

  const Flag& flag;
  const std::string& text;
  Options& options;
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

bool IsDefault(const Options& options, const Flag& flag) {
  return std::visit([&](auto field) { return options.*field == Options().*field; }, flag.field);
}

std::string DefaultText(const Flag& flag) {
  if (flag.help.find("unset") != std::string_view::npos) return "";
  const Options defaults;
  if (const auto* field = std::get_if<bool Options::*>(&flag.field))
    return defaults.**field ? "true" : "false";
  const std::string text =
      std::visit([&](auto field) { return absl::StrCat(defaults.*field); }, flag.field);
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
              [&] { std::visit(Setter{flag, text, options}, flag.field); });
  options.given.emplace(name);
}

std::string FlagText(const Options& options, std::string_view name) {
  return std::visit(
      [&]<typename T>(T Options::* field) -> std::string {
        if constexpr (std::is_same_v<T, bool>) {
          return options.*field ? "true" : "false";
        } else if constexpr (std::is_same_v<T, double>) {
          return ShortestDigits(options.*field);
        } else {
          return absl::StrCat(options.*field);
        }
      },
      FindFlag(name)->field);
}

int64_t MemoryBudget(const Options& options) {
  if (options.memory_budget.empty()) return 0;
  const std::string text = absl::AsciiStrToLower(options.memory_budget);
  const size_t letters = std::min(text.find_first_of("bkmgt"), text.size());
  const std::string_view unit = std::string_view(text).substr(letters);
  const size_t power = unit.empty() ? 0 : std::string_view("bkmgt").find(unit[0]);
  const std::string_view rest = unit.substr(std::min<size_t>(1, unit.size()));
  double number = 0;
  const bool parses = absl::SimpleAtod(text.substr(0, letters), &number) &&
                      (rest.empty() || rest == "b" || rest == "ib");
  const double bytes = number * std::pow(rest == "b" ? 1000 : 1024, power);
  Require(parses && bytes >= 0x1p16 && bytes < 0x1p62, "--memory_budget=", options.memory_budget,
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
    if (!value && flag && std::holds_alternative<bool Options::*>(flag->field)) value = "true";
    while (value && flag && flag->takes_list && !rest.empty() && !rest.front().starts_with("--")) {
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
  for (const FlagGroup& group : FlagGroups()) {
    std::string lines;
    for (const Flag& flag : group.flags) {
      if ((flag.commands & command) == 0) continue;
      absl::StrAppendFormat(&lines, "  --%-28s %s", flag.name, flag.help);
      if (!DefaultText(flag).empty()) absl::StrAppend(&lines, " (", DefaultText(flag), ")");
      if (flag.choices.size() > 1)
        absl::StrAppendFormat(&lines, "\n%33s%s", "", absl::StrJoin(flag.choices, ", "));
      lines += '\n';
    }
    if (!lines.empty()) absl::StrAppend(&help, "\n", group.name, ":\n", lines);
  }
  return help + "\nFlags may also come from --flagfile=FILE, one on each line.\n";
}

void RefuseFlags(const Options& options, const std::vector<std::string_view>& flags,
                 std::string_view reason) {
  for (const std::string_view name : flags) {
    Require(!options.Given(name) || IsDefault(options, *FindFlag(name)), "--", name,
            " has no effect ", reason);
  }
}

}  // namespace lockstep::trainer
