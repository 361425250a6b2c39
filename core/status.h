// The bridge between Error and absl::Status. Apart from error.h, since Status is slow to compile.
#pragma once

#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/error.h"

namespace lockstep {

// A Status with the message of `error`, and the code of its kind or of its errno.
absl::Status ToStatus(const std::runtime_error& error);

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
    return ToStatus(error);
  }
}

// Throws a Status that is not OK as an Error of its code's kind.
void OrThrow(const absl::Status& status);

template <typename T>
T OrThrow(absl::StatusOr<T> result) {
  OrThrow(result.status());
  return *std::move(result);
}

}  // namespace lockstep
