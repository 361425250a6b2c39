// The flags of Transformers, its example scripts, TRL and PaddleNLP that Lockstep lacks.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep::trainer {

// The values that ask for nothing.
inline constexpr std::string_view kOffValues = "none false no 0 0.0";

struct ForeignFlag {
  // True if that value cannot change the result. A flag without a value has "true".
  bool Accepts(std::string_view value) const;

  std::string_view names;     // Between spaces.
  std::string_view harmless;  // Values in lower case, between spaces, or "*" for any.
  std::string_view advice;    // For a harmless value, why it is. For another, what to do.
};

// Null if `name` is none of those.
const ForeignFlag* FindForeignFlag(std::string_view name);

// Lockstep's flag and value for a foreign pair that means the same. Unset for any other pair.
std::optional<std::pair<std::string, std::string>> Translated(std::string_view name,
                                                              const std::string& value);

}  // namespace lockstep::trainer
