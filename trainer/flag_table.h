// Every flag: its name, its field, the commands that take it, and its help.
#pragma once

#include <limits>
#include <string_view>
#include <variant>
#include <vector>

#include "trainer/options.h"

namespace lockstep::trainer {

struct Flag {
  std::string_view name;
  std::variant<bool Options::*, int64_t Options::*, double Options::*, std::string Options::*>
      field;
  int commands;
  std::string_view help;
  double least = 0;
  double most = std::numeric_limits<int32_t>::max();
  std::vector<std::string_view> choices;
  bool takes_list = false;  // Its value may be several words.
};

struct FlagGroup {
  std::string_view name;
  std::vector<Flag> flags;
};

const std::vector<FlagGroup>& FlagGroups();

// The name under which the table has a flag that other trainers spell differently.
std::string_view CanonicalFlagName(std::string_view name);

}  // namespace lockstep::trainer
