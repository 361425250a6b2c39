// The rows of flag_table.inc as data. Whatever treats a kind of flags alike asks this table, and
// keeps no list of its own.
#pragma once

#include <limits>
#include <string_view>
#include <variant>
#include <vector>

#include "trainer/config/options.h"

namespace lockstep::trainer {

// The commands that run a model.
inline constexpr int kRunning = kTrain | kEval | kPredict | kGenerate | kChat;

struct Flag {
  // What another value does to the result, which decides whether a resume accepts it.
  enum Effect : uint8_t {
    // A resume refuses another value.
    kChangesResult,
    // It may change the result, but a resume compares what it leads to, so that a moved file or
    // another spelling is no change. RunSettings (checkpoint/resume.h) must record that.
    kIndirect,
    // It changes only the rounding of --gradient_sum=fast. A resume goes on, and names the change.
    kOrdersSums,
    // A resume takes any value.
    kSameResult,
  };

  // With none of these, all ranks must have the same value, and a compiled program stores a given
  // value as the default of its runs.
  enum Trait : uint16_t {
    kList = 1 << 0,     // Its value may be several words.
    kImplied = 1 << 1,  // If unset, it follows from other flags, so the help shows no default.
    kPerHost = 1 << 2,  // The ranks may differ in it.

    kFixed = 1 << 3,             // A compiled program refuses another value.
    kFixedForTraining = 1 << 4,  // Only a program for training does so.
    kNotStored = 1 << 5,         // It serves only the compiling, so no program stores it.
    kNotForInference = 1 << 6,   // Only a program for training stores it.
    kStoredAbsolute = 1 << 7,    // A path, which a program stores in its absolute form.

    kRemembered = 1 << 8,   // A saved model keeps it, as the default of later commands.
    kColumn = 1 << 9,       // It names a column, so a remembered one yields if the data lack it.
    kInCacheKey = 1 << 10,  // It changes the examples that a file gives.

    // It names something that the command reads, which no output may replace.
    kInputFiles = 1 << 11,      // A file or a glob.
    kInputModel = 1 << 12,      // A model's folder or config.json.
    kInputTokenizer = 1 << 13,  // A tokenizer's folder or file.

    kStepsOrShare = 1 << 14,  // A whole number of steps, or below 1, a share of the run's.
    kRepeats = 1 << 15,       // Each use adds a text to a list. See RepeatedTexts.
  };

  using Field = std::variant<bool*, int64_t*, double*, std::string*>;
  using Value = std::variant<bool, int64_t, double, std::string>;

  // True if it has any of the traits, which are joined by |.
  bool Has(int any) const { return (traits & any) != 0; }

  Value ValueIn(const Options& options) const;
  Value Default() const;

  std::string_view name;
  std::string_view heading;  // Under which the help lists it.
  Field (*field)(Options& options);
  int commands;  // Those that take it, joined by |.
  Effect effect;
  std::string_view help;

  // A row may go on with these, in this order. The lists are words between spaces.
  int traits = 0;
  double least = 0;  // The range of a number.
  double most = std::numeric_limits<int32_t>::max();
  std::string_view choices;   // The values of a string. Any, if empty.
  std::string_view synonyms;  // Further values, each as SPELLING=CHOICE.
  std::string_view aliases;   // The flag's names in other trainers.
  std::string_view rival;     // A flag for the same thing. Giving one drops a program's other.
  std::string_view tasks;     // The tasks that read it, where others must refuse it.
};

// In the order of the help.
const std::vector<Flag>& AllFlags();

// By its name or an alias. Null if there is none.
const Flag* FindFlag(std::string_view name);

// The words of one of a row's lists.
std::vector<std::string_view> WordsIn(std::string_view list);

}  // namespace lockstep::trainer
