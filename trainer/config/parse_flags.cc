// Reads a command line, which may have been written for another trainer.
#include <deque>
#include <map>
#include <optional>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/text.h"
#include "data/files/line_reader.h"
#include "data/unicode.h"
#include "io/json.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"
#include "trainer/config/foreign_flags.h"

namespace lockstep::trainer {
namespace {

constexpr int kMaxFlagFiles = 32;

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

bool IsSwitch(const Flag& flag) { return std::holds_alternative<bool>(flag.Default()); }

class FlagParser {
 public:
  FlagParser(int command, const std::vector<std::string>& arguments)
      : command_(command), rest_(arguments.begin(), arguments.end()) {}

  Options Parse(Faults& faults) {
    while (!rest_.empty()) faults.Try([&] { TakeFlag(); });
    for (const auto& [reason, flags] : accepted_)
      options_.notes.push_back(
          absl::StrCat("No effect: ", absl::StrJoin(flags, " "), " (", reason, ")"));
    return options_;
  }

 private:
  bool ValueFollows() const { return !rest_.empty() && !rest_.front().starts_with("--"); }

  std::string TakeArgument() {
    std::string first = std::move(rest_.front());
    rest_.pop_front();
    return first;
  }

  void TakeFlag() {
    const std::string argument = TakeArgument();
    Require(argument.starts_with("--"), "unexpected argument '", argument,
            "'; a flag is written --name=value");
    const size_t equals = argument.find('=');
    const std::string spelling = argument.substr(2, equals - 2);
    std::string name = absl::StrReplaceAll(spelling, {{"-", "_"}});
    std::optional<std::string> value;
    if (equals != std::string::npos) {
      value = argument.substr(equals + 1);
    } else if (ValueFollows()) {
      value = TakeArgument();
    }
    if (name == "flagfile") return TakeFile(value);
    if (!value && IsNegation(name)) {
      name.erase(0, 3);
      value = "false";
    }
    const Flag* flag = FindFlag(name);
    const bool is_own = flag != nullptr && (flag->commands & command_) != 0;
    while (value && (!is_own || flag->Has(Flag::kList)) && ValueFollows())
      absl::StrAppend(&*value, " ", TakeArgument());
    if (!is_own) return TakeOther(spelling, name, value.value_or("true"));
    Require(value || IsSwitch(*flag) || name == "resume_from_checkpoint", "--", spelling,
            " needs a value");
    if (value && flag->Has(Flag::kRepeats)) return AddText(*flag, *value);
    SetFlag(options_, flag->name, value.value_or("true"));
  }

  void AddText(const Flag& flag, const std::string& value) {
    Json::Array all;
    WithContext(absl::StrCat("--", flag.name, "=", value), [&] {
      Require(!value.empty(), "it cannot be empty");
      for (const std::string& texts : {FlagText(options_, flag.name), value}) {
        for (const std::string& text : RepeatedTexts(texts)) {
          Require(FindInvalidUtf8(text) == std::string::npos, "it is not UTF-8");
          all.emplace_back(text);
        }
      }
    });
    SetFlag(options_, flag.name, Json(std::move(all)).ToString());
  }

  // Transformers turns a switch off with --no_NAME.
  static bool IsNegation(const std::string& name) {
    if (!name.starts_with("no_") || FindForeignFlag(name) != nullptr) return false;
    const Flag* flag = FindFlag(name.substr(3));
    return flag != nullptr ? IsSwitch(*flag) : FindForeignFlag(name.substr(3)) != nullptr;
  }

  void TakeFile(const std::optional<std::string>& path) {
    if (!path) Fail("--flagfile needs a value");
    Require(++files_ <= kMaxFlagFiles, "--flagfile=", *path, " includes itself");
    const std::vector<std::string> inner = ReadFlagFile(*path);
    rest_.insert(rest_.begin(), inner.begin(), inner.end());
  }

  void TakeOther(const std::string& spelling, const std::string& name, const std::string& value) {
    if (const auto same = Translated(name, value); same && TakesFlag(command_, same->first))
      return SetFlag(options_, same->first, same->second);
    if (const ForeignFlag* foreign = FindForeignFlag(name)) {
      // The value is not repeated, as it may be a secret.
      Require(foreign->Accepts(value), "Lockstep has no --", spelling,
              foreign->harmless.empty() ? "" : " with that value", ": ", foreign->advice);
      const std::string_view reason = foreign->advice.substr(0, foreign->advice.find(';'));
      return accepted_[foreign->harmless == kOffValues ? "it is off" : reason].push_back("--" +
                                                                                         spelling);
    }
    Require(FindFlag(name) == nullptr, "--", spelling, " has no effect on this command; remove it");
    std::vector<std::string> names;
    for (const Flag& flag : AllFlags()) {
      if ((flag.commands & command_) != 0) names.emplace_back(flag.name);
    }
    Fail("unknown flag --", spelling, DidYouMean(name, names, "--", ""));
  }

  const int command_;
  std::deque<std::string> rest_;
  Options options_;
  int files_ = 0;
  std::map<std::string_view, std::vector<std::string>> accepted_;  // Foreign flags, by the reason.
};

}  // namespace

Options ParseFlags(int command, const std::vector<std::string>& arguments, Faults& faults) {
  return FlagParser(command, arguments).Parse(faults);
}

}  // namespace lockstep::trainer
