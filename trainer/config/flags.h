// The command line. Failures throw an Error that names the flag.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "trainer/config/faults.h"
#include "trainer/config/options.h"

namespace lockstep::trainer {

// Reads --name=value, --name value and --flagfile. A later flag overrides an earlier one.
// `command` is any of Command, joined by |. A flag that is refused is left out, and goes to
// `faults`.
Options ParseFlags(int command, const std::vector<std::string>& arguments, Faults& faults);

// What --help prints: the command's flags under their headings.
std::string FlagHelp(int command);

// False also for a name that no flag has.
bool TakesFlag(int command, std::string_view name);

// A flag's value as it is written. Setting one marks it as given.
std::string FlagText(const Options& options, std::string_view name);
void SetFlag(Options& options, std::string_view name, const std::string& text);

// --memory_budget in bytes, or zero if there is none.
int64_t MemoryBudget(const MemoryFlags& memory);

// Refuses each of `flags` that was given a value other than its default: it cannot take effect.
void RefuseFlags(const Options& options, const std::vector<std::string_view>& flags,
                 std::string_view reason);

// Fills in what some flags imply. Refuses missing flags, and those that contradict each other,
// all in one message.
void SettleFlags(Options& options);

// The texts in the value of a flag that may be repeated: a JSON list of them, or one with C's
// escapes. None if it is empty.
std::vector<std::string> RepeatedTexts(const std::string& value);

}  // namespace lockstep::trainer
