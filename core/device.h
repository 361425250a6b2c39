// Where a buffer lives, and which kernels compute on it.
#pragma once

#include <cstdint>

namespace lockstep {

enum class Device : uint8_t { kCpu };

}  // namespace lockstep
