// Which instruction set the CPU kernels use. The default is the fastest that the machine has.
//
// All that have fused multiply-adds give the same bits.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"

namespace lockstep::kernels::cpu {

// It has no fused multiply-add, and so rounds differently from the rest.
inline constexpr char kIsaWithoutFma[] = "sse2";

// Fastest first, of amx, avx512_bf16, avx512, avx2 and sse2.
std::vector<std::string> SupportedIsas();

// Not safe while a kernel runs.
absl::Status SetIsa(std::string_view name);
std::string CurrentIsa();

const Backend& CurrentBackend();

}  // namespace lockstep::kernels::cpu
