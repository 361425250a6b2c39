// Compares the settings of a run with those that a checkpoint or a program has stored.
#pragma once

#include <optional>
#include <string>

#include "io/json.h"

namespace lockstep::trainer {

// Without the keys that say where a configuration came from, and not what the model is.
Json ModelSettings(Json config);

// The same, with only the count of the labels.
Json StructureOf(const Json& config);

struct Difference {
  std::string name;
  std::string first;
  std::string second;
};

std::optional<Difference> FirstDifference(const Json& first, const Json& second,
                                          const std::string& name = "");

// Throws, naming the first member that differs.
void CheckSame(const Json& saved, const Json& now);

}  // namespace lockstep::trainer
