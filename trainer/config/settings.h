// Compares the settings of a run with those that a checkpoint or a program has stored.
#pragma once

#include <optional>
#include <string>

#include "io/json.h"
#include "models/hf/source.h"

namespace lockstep::trainer {

// A config.json without the keys that only say where it came from.
Json ModelSettings(Json config);

// ModelSettings with the count of the labels in place of their names.
Json StructureOf(const models::LoadedModel& loaded);

struct Difference {
  std::string name;
  std::string first;
  std::string second;
};

// The first member, at any depth, in which two values differ. `name` is what to call the whole.
std::optional<Difference> FirstDifference(const Json& first, const Json& second,
                                          const std::string& name = "");

// Throws, naming the first member that differs.
void CheckSame(const Json& saved, const Json& now);

}  // namespace lockstep::trainer
