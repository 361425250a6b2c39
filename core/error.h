// The one exception type, and the bridge between it and absl::Status.
//
// Misuse of an op throws, so that model code reads like maths. Calls that read files, parse flags
// or compile return a Status.
#pragma once

#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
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

// Runs `body`, and returns its value or what it threw: Status for void, else StatusOr.
template <typename Body, typename Result = std::invoke_result_t<Body>>
auto CatchErrors(Body&& body)
    -> std::conditional_t<std::is_void_v<Result>, absl::Status, absl::StatusOr<Result>> {
  try {
    if constexpr (std::is_void_v<Result>) {
      body();
      return absl::OkStatus();
    } else {
      return body();
    }
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::runtime_error& error) {
    return absl::InvalidArgumentError(error.what());
  }
}

inline void OrThrow(const absl::Status& status) { Require(status.ok(), status.message()); }

template <typename T>
T OrThrow(absl::StatusOr<T> result) {
  OrThrow(result.status());
  return *std::move(result);
}

}  // namespace lockstep
