// The one exception type.
//
// Misuse of an op throws, so that model code reads like maths. Calls that read files, parse flags
// or compile return a Status.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace lockstep {

// What kind of thing went wrong. Each has the meaning and the number of an absl::StatusCode.
enum class ErrorKind : uint8_t {
  kInvalidArgument = 3,     // A wrong argument, flag or row. The default.
  kDeadlineExceeded = 4,    // A wait ran out of time.
  kNotFound = 5,            // A file, folder or model does not exist.
  kPermissionDenied = 7,    // A file or a server refuses this user.
  kResourceExhausted = 8,   // Memory, disk or a quota ran out.
  kFailedPrecondition = 9,  // The call is right, but what it finds does not allow it.
  kUnimplemented = 12,      // A feature or a format that this version lacks.
  kInternal = 13,           // A fault of Lockstep, or of a library or device below it.
  kUnavailable = 14,        // A server or another rank cannot be reached now.
  kDataLoss = 15,           // Stored bytes are damaged or cut short.
};

// The kind of a system call's failure, from its errno.
ErrorKind KindOfErrno(int number);

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_ = ErrorKind::kInvalidArgument;
};

// Throws an Error whose message is the concatenation of `parts`.
template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, absl::StrCat(parts...));
}

// Throws an Error of the kind kInvalidArgument.
template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Fail(const Parts&... parts) {
  throw Error(absl::StrCat(parts...));
}

// Calls Fail with `parts` unless `condition` holds. The first part may be an ErrorKind.
template <typename... Parts>
void Require(bool condition, const Parts&... parts) {
  if (!condition) [[unlikely]] {
    Fail(parts...);
  }
}

// Runs `body`, and puts "`context`: " before the message of an Error that it throws. The Error
// keeps its kind.
template <typename Body>
auto WithContext(std::string_view context, Body&& body) {
  try {
    return body();
  } catch (const Error& error) {
    Fail(error.kind(), context, ": ", error.what());
  }
}

}  // namespace lockstep
