// Quantizing. It runs on the host for every device, and gives the same codes on every CPU.
#pragma once

#include <span>

#include "kernels/encoding.h"

namespace lockstep::kernels::cpu {

// Writes the codes and scales of `values` into `words`. They are whole groups, unless they are the
// last, and the first of them is value `start`. Returns false if one is not finite.
[[nodiscard]] bool Quantize(const Coding& coding, int64_t start, std::span<const float> values,
                            void* words);

}  // namespace lockstep::kernels::cpu
