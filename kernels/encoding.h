// The forms in which a frozen weight's values may be held.
//
// To add one, give it a row in kEncodings, and its cases in cpu/codes-inl.h and cuda/decode.cu.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/memory/buffer.h"
#include "kernels/backend.h"

namespace lockstep::kernels {

// In all but the first, a value is its code's level times the scale of its group, in fp32.
enum class WeightEncoding : uint8_t {
  kFloats,  // Those of the array's dtype.
  kInt8,    // The level is the signed code.
  kNf4,     // The level is kNf4Levels[code].
};

struct EncodingTraits {
  std::string_view name;  // Stored programs have it.
  int64_t bits;           // Of a code.
  int64_t group;          // The values that are quantized with one scale. Zero stands for a row.
};

// In the order of WeightEncoding.
inline constexpr std::array<EncodingTraits, 3> kEncodings = {
    {{"floats", 0, 0}, {"int8", 8, 0}, {"nf4", 4, 64}}};

constexpr const EncodingTraits& TraitsOf(WeightEncoding encoding) {
  return kEncodings[static_cast<int>(encoding)];
}

// QLoRA's NormalFloat: quantiles of a normal distribution, scaled to end at -1 and 1.
inline constexpr std::array<float, 16> kNf4Levels = {
    -1.0F,          -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F,
    -0.0910500363F, 0.0F,          0.0795802996F, 0.160930201F,  0.246112302F,  0.337915242F,
    0.440709829F,   0.562617004F,  0.722956836F,  1.0F};

// Quantized values lie in an array of i64 words: first the codes, each byte filled from its low
// bits up, and from the next word on, an f32 scale for each group. The last group may be short.
struct Coding {
  bool is_quantized() const { return encoding != WeightEncoding::kFloats; }
  int64_t bits() const { return TraitsOf(encoding).bits; }
  int64_t CodeWords() const { return CeilDiv(size, 64 / bits()); }
  int64_t Words() const { return CodeWords() + CeilDiv(CeilDiv(size, group), 2); }

  float* ScalesIn(void* words) const { return static_cast<float*>(words) + 2 * CodeWords(); }

  WeightEncoding encoding = WeightEncoding::kFloats;
  int64_t size = 0;   // The count of values.
  int64_t group = 1;  // So many consecutive values share a scale.
};

struct Encoded {
  const Array& data;
  Coding coding;
};

}  // namespace lockstep::kernels
