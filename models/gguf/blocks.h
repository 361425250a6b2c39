// The number formats of a GGUF file, with the bytes that ggml's own quantizers give.
#pragma once

#include <string>

#include "ops/tensor.h"

namespace lockstep::gguf {

// With ggml's numbers. The last two hold blocks: an f16 scale, and then 32 small integers.
enum class Format : uint8_t { kF32 = 0, kF16 = 1, kQ4 = 2, kQ8 = 8 };

inline constexpr int64_t kBlockLength = 32;

int64_t EncodedBytes(int64_t count, Format format);

// `values` is f32, in whole blocks if the format has them. Throws unless it can hold them all.
std::string Encode(const Tensor& values, Format format);

}  // namespace lockstep::gguf
