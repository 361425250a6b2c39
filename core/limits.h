// Limits on what a file or a program may ask for. docs/reliability.md lists them all.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/error.h"

namespace lockstep {

inline constexpr size_t kMaxAxes = 32;

// Of a file that is read whole, such as JSON, a tokenizer or a program.
inline constexpr int64_t kMaxWholeFileBytes = 512 << 20;

inline void CheckAxes(size_t axes) {
  Require(axes <= kMaxAxes, "a tensor may have at most ", kMaxAxes, " axes, not ", axes);
}

}  // namespace lockstep
