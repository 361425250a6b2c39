// Order-free gradient sums and their norm.

#include <cmath>
#include <mutex>

#include "core/error.h"
#include "core/math/exact_sum.h"
#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gradient_sum.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/gradient_sum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

void AccumulateGradient(const Array& gradient, const Contribution& how,
                        const SummedGradient& into) {
  const Addition addition(how, into);
  ParallelRuns(gradient.size(), [&](int64_t offset, int64_t n) HWY_ATTR {
    float scratch[kRun];
    addition.Add(Read(gradient, offset, n, scratch), n, offset);
  });
}

void BeginTerm(const SummedGradient& sum) {
  if (sum.status.as<int64_t>()[SummedGradient::kCount]++ == 0)
    std::memset(sum.sum.data, 0, sum.sum.size() * SizeOf(sum.sum.dtype));
}

void CheckFault(const SummedGradient& gradient) {
  const int64_t* status = gradient.status.as<int64_t>();
  Require(status[SummedGradient::kOverflow] == 0, kOverflowMessage);
  Require(status[SummedGradient::kFault] == 0, kFaultMessage);
}

void ReadGradient(const SummedGradient& gradient, const Array& y) {
  CheckFault(gradient);
  ParallelRuns(y.size(), [&](int64_t offset, int64_t n) HWY_ATTR {
    Write(ReadSum(gradient, offset, n, y.as<float>() + offset), n, y, offset);
  });
}

// Element i joins slot i % 16, whatever the vector width.
HWY_FLATTEN double SumOfSquares(const float* in, int64_t n) {
  constexpr int kSlots = 16;
  constexpr int kVectors = kSlots / kHalfLanes;
  const hn::Rebind<double, HalfD> d;
  hn::Vec<decltype(d)> slots[kVectors];
  Unrolled<kVectors>([&](int i) HWY_ATTR { slots[i] = hn::Zero(d); });
  const auto add = [&](const float* group) HWY_ATTR {
    Unrolled<kVectors>([&](int i) HWY_ATTR {
      const auto x = hn::PromoteTo(d, hn::LoadU(HalfD(), group + i * kHalfLanes));
      slots[i] += x * x;
    });
  };
  for (; n >= kSlots; n -= kSlots, in += kSlots) add(in);
  float tail[kSlots] = {};
  std::copy_n(in, n, tail);
  add(tail);
  return FoldSlots<Plus>(slots);
}

void AddSquares(const SummedGradient& gradient, const bool* skip, const Array& total) {
  if (skip && *skip) return;
  CheckFault(gradient);
  const int64_t size = gradient.sum.size();
  std::mutex mutex;
  ParallelFor(CeilDiv(size, kNormBlock), kNormBlock, [&](int64_t begin, int64_t end) HWY_ATTR {
    ExactSum sum;
    float scratch[kNormBlock];
    for (int64_t at = begin * kNormBlock; at < end * kNormBlock; at += kNormBlock) {
      const int64_t n = std::min(kNormBlock, size - at);
      sum.Add(SumOfSquares(ReadSum(gradient, at, n, scratch), n));
    }
    const std::scoped_lock lock(mutex);
    total.as<ExactSum>()->Merge(sum);
  });
}

void RootOfSum(const Array& total, const Array& root) {
  *root.as<float>() = static_cast<float>(std::sqrt(total.as<ExactSum>()->Value()));
}

void Install(Backend& backend) {
  backend.accumulate_gradient = AccumulateGradient;
  backend.begin_term = BeginTerm;
  backend.read_gradient = ReadGradient;
  backend.add_squares = AddSquares;
  backend.root_of_sum = RootOfSum;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(Install);
void InstallGradientSum(Backend& backend) { HWY_DYNAMIC_DISPATCH(Install)(backend); }
}  // namespace lockstep::kernels::cpu
#endif
