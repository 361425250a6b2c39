// Which instruction set the CPU kernels use. The default is the best that the machine has.
//
// Vector width and fused multiply-add change rounding, so equal bits need an equal choice.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"

namespace lockstep::kernels::cpu {

// Best first, such as {"avx512", "avx2", "sse2"}.
std::vector<std::string> SupportedIsas();

// Not safe while a kernel runs.
absl::Status SetIsa(std::string_view name);
std::string CurrentIsa();

const Backend& CurrentBackend();

}  // namespace lockstep::kernels::cpu
