// For a command that another one runs on its way.
#pragma once

#include <functional>

#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"

namespace lockstep::trainer {

// The options of `command`, with each flag that it takes and that `from` was given, unless it
// `stays`. --dump_passes always does, since the new files would replace the first command's.
inline Options HandFlagsTo(Command command, const Options& from,
                           const std::function<bool(const Flag&)>& stays) {
  Options options{.command = command, .spec = from.spec};
  for (const Flag& flag : AllFlags()) {
    if (from.Given(flag.name) && TakesFlag(command, flag.name) && flag.name != "dump_passes" &&
        !stays(flag))
      SetFlag(options, flag.name, FlagText(from, flag.name));
  }
  return options;
}

}  // namespace lockstep::trainer
