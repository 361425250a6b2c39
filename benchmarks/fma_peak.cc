#include "benchmarks/fma_peak.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "benchmarks/fma_peak.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::benchmarks::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

double MultiplyAdds() {
  constexpr int kChains = 12;  // Enough to hide the latency, and few enough for 16 registers.
  constexpr int kRounds = 300'000;
  const hn::ScalableTag<float> d;
  volatile float opaque = 0.5F;
  const auto factor = hn::Set(d, opaque);
  hn::Vec<decltype(d)> sums[kChains];
  HWY_UNROLL(12)
  for (auto& sum : sums) sum = hn::Set(d, opaque);
  for (int round = 0; round < kRounds; ++round) {
    HWY_UNROLL(12)
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  HWY_UNROLL(12)
  for (const auto& sum : sums) opaque = hn::ReduceSum(d, sum);
  return 2.0 * kChains * kRounds * static_cast<double>(hn::Lanes(d));
}

}  // namespace
}  // namespace lockstep::benchmarks::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::benchmarks {
HWY_EXPORT(MultiplyAdds);
double RunMultiplyAdds() { return HWY_DYNAMIC_DISPATCH(MultiplyAdds)(); }
}  // namespace lockstep::benchmarks
#endif
