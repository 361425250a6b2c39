#include "core/dtype.h"

#include <array>

namespace lockstep {
namespace {

constexpr std::array<std::string_view, 5> kNames = {"f32", "f16", "bf16", "i64", "bool"};

}  // namespace

std::string_view NameOf(DType dtype) { return kNames[static_cast<int>(dtype)]; }

std::optional<DType> ParseDType(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace lockstep
