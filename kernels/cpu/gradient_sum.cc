// Order-free gradient sums and their norm.

#include <cmath>
#include <mutex>

#include "core/error.h"
#include "core/exact_sum.h"
#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gradient_sum.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/gradient_sum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

void AccumulateGradient(const Array& gradient, const Contribution& how, const GradientSum& into) {
  const Addition addition(how, into);
  ParallelRuns(gradient.size(), [&](int64_t offset, int64_t n) HWY_ATTR {
    float scratch[kRun];
    addition.Add(Read(gradient, offset, n, scratch), n, offset);
  });
}

void BeginTerm(const GradientSum& sum) {
  if (sum.status.as<int64_t>()[GradientSum::kCount]++ == 0)
    std::memset(sum.sum.data, 0, sum.sum.size() * SizeOf(sum.sum.dtype));
}

void CheckFault(const GradientSum& gradient) {
  const int64_t* status = gradient.status.as<int64_t>();
  Require(status[GradientSum::kOverflow] == 0, kOverflowMessage);
  Require(status[GradientSum::kFault] == 0, kFaultMessage);
}

void ReadGradient(const GradientSum& gradient, const Array& y) {
  CheckFault(gradient);
  ParallelRuns(y.size(), [&](int64_t offset, int64_t n) HWY_ATTR {
    Write(ReadSum(gradient, offset, n, y.as<float>() + offset), n, y, offset);
  });
}

double SumOfSquares(const float* in, int64_t n) {
  const hn::Rebind<double, HalfD> d;
  auto low = hn::Zero(d);
  auto high = low;
  ForBlocks(n, [&](auto block) HWY_ATTR {
    const V x = block.Load(in);
    const auto lower = hn::PromoteLowerTo(d, x);
    const auto upper = hn::PromoteUpperTo(d, x);
    low += lower * lower;
    high += upper * upper;
  });
  return hn::ReduceSum(d, low + high);
}

void AddSquares(const GradientSum& gradient, const bool* skip, const Array& total) {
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
