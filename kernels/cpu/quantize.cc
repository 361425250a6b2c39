#include "kernels/cpu/quantize.h"

#include <bit>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/quantize.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

// Magnitudes are ordered as their bits are, and there a NaN comes last.
float LargestMagnitude(const float* values, int64_t n) {
  const hn::RebindToSigned<D> d;
  auto most = hn::Zero(d);
  ForBlocks(n, [&](auto block)
                   HWY_ATTR { most = hn::Max(most, hn::BitCast(d, hn::Abs(block.Load(values)))); });
  return std::bit_cast<float>(hn::ReduceMax(d, most));
}

bool QuantizeGroups(const Coding& coding, int64_t start, std::span<const float> values,
                    void* words) {
  float* scale = coding.ScalesIn(words) + start / coding.group;
  for (int64_t at = 0; at < std::ssize(values); at += coding.group) {
    const int64_t n = std::min(coding.group, std::ssize(values) - at);
    const float most = LargestMagnitude(&values[at], n);
    if (!std::isfinite(most)) return false;
    uint8_t* const bytes = static_cast<uint8_t*>(words) + (start + at) * coding.bits() / 8;
    WithCodes(coding.encoding,
              [&](auto codes) HWY_ATTR { *scale++ = codes.Encode(&values[at], n, most, bytes); });
  }
  return true;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {

HWY_EXPORT(QuantizeGroups);
bool Quantize(const Coding& coding, int64_t start, std::span<const float> values, void* words) {
  return HWY_DYNAMIC_DISPATCH(QuantizeGroups)(coding, start, values, words);
}

}  // namespace lockstep::kernels::cpu
#endif
