// Softmax and softmax cross-entropy.
#include <cmath>

#include "core/error.h"
#include "core/math/portable_math.h"
#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/softmax.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

// log(sum(exp(row))) in two parts, since their sum would round away the digits of a small loss.
struct LogSum {
  float shift;
  float rest;
};

LogSum LogSumOf(const float* row, int64_t n) {
  const float shift = SoftmaxShift(row, n);
  double sum = 0;
  for (int64_t at = 0; at < n; at += kRun) {
    sum += SumBlocks(std::min(kRun, n - at), [&](auto block) HWY_ATTR {
      return BoundedExp(block.Load(row + at) - Splat(shift));
    });
  }
  return {shift, sum == 0 ? 0 : static_cast<float>(portable::Log(sum))};
}

void Softmax(const Array& x, bool log, const Array& y) {
  const int64_t n = x.columns();
  ParallelFor(x.rows(), n, [&](int64_t begin, int64_t end) HWY_ATTR {
    const auto [scratch] = Workspace(n);
    for (int64_t row = begin; row < end; ++row) {
      const float* in = Read(x, row * n, n, scratch);
      float* out = Target(y, row * n, scratch);
      if (log) {
        const LogSum sum = LogSumOf(in, n);
        ForBlocks(n, [&](auto block) HWY_ATTR {
          block.Store(block.Load(in) - Splat(sum.shift) - Splat(sum.rest), out);
        });
      } else {
        SoftmaxRow(in, n, out);
      }
      Write(out, n, y, row * n);
    }
  });
}

void CheckLabels(const Array& labels, int64_t classes) {
  for (int64_t i = 0, n = labels.size(); i < n; ++i) {
    const int64_t label = labels.as<int64_t>()[i];
    Require(label == kIgnoredLabel || label == kForeignLabel || (label >= 0 && label < classes),
            "the label ", label, " is out of range: it must be from 0 to ", classes - 1, ", or ",
            kIgnoredLabel);
  }
}

void CrossEntropy(const Array& logits, const Array& labels, const Array& loss,
                  const Array& log_sum) {
  const int64_t n = logits.columns();
  CheckLabels(labels, n);
  ParallelFor(labels.size(), n, [&](int64_t begin, int64_t end) HWY_ATTR {
    const auto [scratch] = Workspace(n);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t label = labels.as<int64_t>()[row];
      LogSum sum{};
      loss.as<float>()[row] = 0;
      if (label != kIgnoredLabel) {
        const float* in = Read(logits, row * n, n, scratch);
        sum = LogSumOf(in, n);
        if (label != kForeignLabel) loss.as<float>()[row] = sum.rest - (in[label] - sum.shift);
      }
      log_sum.as<LogSum>()[row] = sum;
    }
  });
}

void CrossEntropyGrad(const Array& dloss, const Array& logits, const Array& labels,
                      const Array& log_sum, const Array& dlogits) {
  const int64_t n = logits.columns();
  CheckLabels(labels, n);
  ParallelFor(labels.size(), n, [&](int64_t begin, int64_t end) HWY_ATTR {
    const auto [scratch] = Workspace(n);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t label = labels.as<int64_t>()[row];
      float* out = Target(dlogits, row * n, scratch);
      if (label == kIgnoredLabel) {
        std::fill_n(out, n, 0.0F);
      } else {
        const float* in = Read(logits, row * n, n, scratch);
        const float upstream = dloss.as<float>()[row];
        const LogSum sum = log_sum.as<LogSum>()[row];
        ForBlocks(n, [&](auto block) HWY_ATTR {
          const V p = BoundedExp(block.Load(in) - Splat(sum.shift) - Splat(sum.rest));
          block.Store(p * Splat(upstream), out);
        });
        if (label != kForeignLabel) out[label] -= upstream;
      }
      Write(out, n, dlogits, row * n);
    }
  });
}

void Install(Backend& backend) {
  backend.softmax = Softmax;
  backend.cross_entropy = CrossEntropy;
  backend.cross_entropy_grad = CrossEntropyGrad;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(Install);
void InstallSoftmax(Backend& backend) { HWY_DYNAMIC_DISPATCH(Install)(backend); }
}  // namespace lockstep::kernels::cpu
#endif
