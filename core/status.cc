#include "core/status.h"

#include <cerrno>
#include <system_error>

namespace lockstep {
namespace {

// Codes that no kind stands for count as kInternal.
ErrorKind KindOfCode(absl::StatusCode code) {
  using enum ErrorKind;
  for (const ErrorKind kind :
       {kInvalidArgument, kDeadlineExceeded, kNotFound, kPermissionDenied, kResourceExhausted,
        kFailedPrecondition, kUnimplemented, kUnavailable, kDataLoss}) {
    if (static_cast<absl::StatusCode>(kind) == code) return kind;
  }
  return kInternal;
}

}  // namespace

ErrorKind KindOfErrno(int number) {
  if (number == EEXIST) return ErrorKind::kFailedPrecondition;
  if (number == EFBIG) return ErrorKind::kResourceExhausted;
  return KindOfCode(absl::ErrnoToStatusCode(number));
}

absl::Status ToStatus(const std::runtime_error& error) {
  ErrorKind kind = ErrorKind::kInvalidArgument;
  if (const auto* own = dynamic_cast<const Error*>(&error)) kind = own->kind();
  if (const auto* system = dynamic_cast<const std::system_error*>(&error)) {
    kind = KindOfErrno(system->code().value());
  }
  return {static_cast<absl::StatusCode>(kind), error.what()};
}

void OrThrow(const absl::Status& status) {
  Require(status.ok(), KindOfCode(status.code()), status.message());
}

}  // namespace lockstep
