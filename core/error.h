// The one exception type.
//
// Misuse of an op throws, so that model code reads like maths. Calls that read files, parse flags
// or compile return a Status.
#pragma once

#include <stdexcept>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace lockstep {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws an Error whose message is the concatenation of `parts`.
template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Fail(const Parts&... parts) {
  throw Error(absl::StrCat(parts...));
}

template <typename... Parts>
void Require(bool condition, const Parts&... parts) {
  if (!condition) [[unlikely]] {
    Fail(parts...);
  }
}

// Runs `body`, and puts "`context`: " before the message of an Error that it throws.
template <typename Body>
auto WithContext(std::string_view context, Body&& body) {
  try {
    return body();
  } catch (const Error& error) {
    Fail(context, ": ", error.what());
  }
}

}  // namespace lockstep
