// Element types of tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace lockstep {

// Programs on disk store these by name.
enum class DType : uint8_t { kF32, kF16, kBF16, kI64, kBool };

constexpr int64_t SizeOf(DType dtype) {
  constexpr int64_t kSizes[] = {4, 2, 2, 8, 1};
  return kSizes[static_cast<int>(dtype)];
}

constexpr bool IsFloat(DType dtype) { return dtype <= DType::kBF16; }

std::string_view NameOf(DType dtype);
std::optional<DType> ParseDType(std::string_view name);

template <typename Sink>
void AbslStringify(Sink& sink, DType dtype) {
  sink.Append(NameOf(dtype));
}

}  // namespace lockstep
