// Order-free gradient sums and their norm.

#include <bit>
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

// Adds the squares of up to kNormBlock values with no rounding, so that it does not matter how
// ranks have cut a weight.
//
// Each pass takes the values within 2^kBinades of the largest that is left, which nearly always is
// all of them. Its first sums start far above their terms, so what each addition rounds away is
// exact. The second sums collect that, and have the digits for it. Meanwhile it calls fetch(place).
template <typename Fetch>
HWY_FLATTEN void AddExactSquares(const float* in, int64_t n, const Fetch& fetch, ExactSum& total) {
  constexpr int kBinades = 19;
  constexpr int kMantissa = 23;
  constexpr uint32_t kInfinity = 0xff << kMantissa;
  static_assert(kNormBlock <= 1 << 10);
  const hn::RebindToUnsigned<D> bits;
  const hn::Rebind<double, HalfD> d;
  const auto size_of = [&](auto block)
                           HWY_ATTR { return hn::BitCast(bits, hn::Abs(block.Load(in))); };
  auto largest = hn::Zero(bits);
  auto below_all = hn::Not(largest);  // Zeros wrap around, and so do not count.
  ForBlocks(n, [&](auto block) HWY_ATTR {
    largest = hn::Max(largest, size_of(block));
    below_all = hn::Min(below_all, size_of(block) - hn::Set(bits, 1));
  });
  const uint32_t smallest = hn::ReduceMin(bits, below_all) + 1;
  for (bool first = true;; first = false) {
    const uint32_t top = hn::ReduceMax(bits, largest);
    if (top == 0) return;
    if (top >= kInfinity) return total.Add(std::bit_cast<float>(top));
    const int exponent = static_cast<int>(top >> kMantissa);  // The rest is below 2^(that - 126).
    const uint32_t least = std::max(0, exponent + 1 - kBinades) << kMantissa;
    const auto start =
        hn::Set(d, std::bit_cast<double>(int64_t{1023 + 11 + 2 * (exponent - 126)} << 52));
    hn::Vec<decltype(d)> sums[] = {start, start};
    hn::Vec<decltype(d)> lost[] = {hn::Zero(d), hn::Zero(d)};
    const auto add = [&](V values) HWY_ATTR {
      Unrolled<2>([&](int i) HWY_ATTR {
        const auto x = hn::PromoteTo(
            d, i == 0 ? hn::LowerHalf(HalfD(), values) : hn::UpperHalf(HalfD(), values));
        const auto sum = hn::MulAdd(x, x, sums[i]);
        lost[i] += hn::MulAdd(x, x, sums[i] - sum);
        sums[i] = sum;
      });
    };
    largest = hn::Zero(bits);
    if (first && smallest >= least) {
      ForBlocks(n, [&](auto block) HWY_ATTR {
        fetch(block.at);
        add(block.Load(in));
      });
    } else {
      ForBlocks(n, [&](auto block) HWY_ATTR {
        fetch(block.at);
        const auto size = size_of(block);
        const auto waits = size < hn::Set(bits, least);
        largest = hn::Max(largest, hn::IfThenElseZero(waits, size));
        add(hn::BitCast(kD, hn::IfThenZeroElse(hn::Or(waits, size > hn::Set(bits, top)), size)));
      });
    }
    total.Add(hn::ReduceSum(d, (sums[0] - start) + (sums[1] - start)));
    total.Add(hn::ReduceSum(d, lost[0] + lost[1]));
  }
}

void AddSquares(const SummedGradient& gradient, const bool* skip, const Array& total) {
  if (skip && *skip) return;
  CheckFault(gradient);
  const int64_t size = gradient.sum.size();
  const int64_t each = SizeOf(gradient.sum.dtype);
  std::mutex mutex;
  ParallelFor(CeilDiv(size, kNormBlock), kNormBlock, [&](int64_t begin, int64_t end) HWY_ATTR {
    ExactSum sum;
    float scratch[kNormBlock];
    for (int64_t at = begin * kNormBlock; at < end * kNormBlock; at += kNormBlock) {
      const int64_t n = std::min(kNormBlock, size - at);
      const auto fetch = [next = gradient.sum.as<char>() + (at + n) * each, each](int64_t i) {
        __builtin_prefetch(next + i * each);
      };
      AddExactSquares(ReadSum(gradient, at, n, scratch), n, fetch, sum);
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
