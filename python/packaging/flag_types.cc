// Prints a line for each flag, for make_commands.py: its name, kind, choices and aliases.
#include <iostream>

#include "trainer/config/flag_table.h"

namespace {

using lockstep::trainer::Flag;

std::string_view KindOf(const Flag& flag) {
  if (flag.Has(Flag::kInputFiles)) return "rows";
  if (flag.Has(Flag::kRepeats)) return "texts";
  if (flag.Has(Flag::kList)) return "list";
  constexpr std::string_view kByIndex[] = {"bool", "int", "float", "str"};
  static_assert(std::size(kByIndex) == std::variant_size_v<Flag::Value>);
  return kByIndex[flag.Default().index()];
}

}  // namespace

int main() {
  for (const Flag& flag : lockstep::trainer::AllFlags()) {
    std::cout << flag.name << '\t' << KindOf(flag) << '\t' << flag.choices << ' ' << flag.synonyms
              << '\t' << flag.aliases << '\n';
  }
}
