#include "models/gguf/blocks.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "core/error.h"
#include "core/threads.h"
#include "ops/core/storage.h"
#include "ops/ops.h"

namespace lockstep::gguf {
namespace {

constexpr int64_t kScaleBytes = 2;
constexpr float kF16Overflow = 65520;  // From here on, f16 rounds to infinity.

using Block = std::span<const float, kBlockLength>;

// The first of the values that are farthest from zero.
float Extreme(Block block) {
  return *std::ranges::max_element(block, {}, [](float x) { return std::abs(x); });
}

// Returns the scale's inverse. If that overflows, the scale is zero in f16, and no code matters.
float PutScale(float scale, char* out) {
  const auto narrow = static_cast<_Float16>(scale);
  std::memcpy(out, &narrow, kScaleBytes);
  return std::isfinite(1 / scale) ? 1 / scale : 0;
}

void EncodeQ8(Block block, char* out) {
  const float inverse = PutScale(std::abs(Extreme(block)) / 127, out);
  for (int64_t i = 0; i < kBlockLength; ++i)
    out[kScaleBytes + i] = static_cast<char>(std::lround(block[i] * inverse));
}

// The extreme takes the code -8, which has no opposite. A byte holds a value of each half.
void EncodeQ4(Block block, char* out) {
  const float inverse = PutScale(Extreme(block) / -8, out);
  const auto code = [&](float x) { return std::min(15, static_cast<int>(x * inverse + 8.5F)); };
  for (int64_t i = 0; i < kBlockLength / 2; ++i)
    out[kScaleBytes + i] =
        static_cast<char>(code(block[i]) | code(block[i + kBlockLength / 2]) << 4);
}

void RequireInRange(std::span<const float> values, Format format) {
  const float limit = format == Format::kF32   ? INFINITY
                      : format == Format::kF16 ? kF16Overflow
                      : format == Format::kQ4  ? 8 * kF16Overflow
                                               : 127 * kF16Overflow;
  for (const float value : values) {
    if (std::abs(value) < limit) continue;
    Fail("it holds ", value,
         std::isfinite(value) ? ", which is too large for this --quantize"
                              : ", which is not finite");
  }
}

}  // namespace

int64_t EncodedBytes(int64_t count, Format format) {
  if (format == Format::kF32) return count * 4;
  if (format == Format::kF16) return count * 2;
  return count / kBlockLength * kScaleBytes + (format == Format::kQ8 ? count : count / 2);
}

std::string Encode(const Tensor& values, Format format) {
  const std::vector<float> floats = values.ToFloats();
  RequireInRange(floats, format);
  std::string bytes;
  if (format == Format::kF32 || format == Format::kF16) {
    ScanBytes(Cast(values, format == Format::kF32 ? DType::kF32 : DType::kF16),
              [&](std::string_view piece) { bytes += piece; });
    return bytes;
  }
  bytes.resize(EncodedBytes(std::ssize(floats), format));
  const auto encode = format == Format::kQ8 ? EncodeQ8 : EncodeQ4;
  ParallelFor(std::ssize(floats) / kBlockLength, kBlockLength, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin * kBlockLength; at < end * kBlockLength; at += kBlockLength)
      encode(Block(&floats[at], kBlockLength), &bytes[EncodedBytes(at, format)]);
  });
  return bytes;
}

}  // namespace lockstep::gguf
