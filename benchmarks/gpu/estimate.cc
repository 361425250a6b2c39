// Counts what a step asks of a GPU, on doubles that compute nothing, and estimates its time on an
// H100 SXM. It takes the command line of `lockstep train`.
#include <algorithm>
#include <array>
#include <iostream>

#include "absl/strings/str_format.h"
#include "benchmarks/gpu/meter.h"
#include "core/device.h"
#include "tests/cuda/doubles/device.h"

namespace lockstep::meter {
namespace {

using doubles::TheControls;

// None of these was measured. They are the data sheet's peaks, times the shares that are usual.
constexpr double kMemoryBytes = 0.85 * 3.35e12;  // In a second.
constexpr double kTensorFlops = 989e12;          // In 16 bits. TF32 has half.
constexpr double kFloatFlops = 0.75 * 67e12;
constexpr double kShareOfProducts = 0.65;
constexpr double kShareOfAttention = 0.25;  // It uses mma.sync, and not Hopper's wgmma.
constexpr double kLaunchSeconds = 2e-6;

double FlopsOf(Kind kind, DType dtype) {
  const bool wide = dtype == DType::kF32;
  if (kind == Kind::kAttention) return kShareOfAttention * kTensorFlops / (wide ? 6 : 1);
  if (wide && !IsTf32Allowed()) return kFloatFlops;
  return kShareOfProducts * kTensorFlops / (wide ? 2 : 1);
}

class Estimate final : public Listener {
 public:
  void Begin() override { before_ = TheControls(); }

  void AfterKernel(std::string_view /*name*/, Kind kind, const Work& work) override {
    Total& total = totals_[static_cast<int>(kind)];
    total.read += work.read;
    total.written += work.written;
    total.flops += work.flops;
    total.seconds +=
        std::max((work.read + work.written) / kMemoryBytes, work.flops / FlopsOf(kind, work.dtype));
    if (kind == Kind::kProducts) copies_ += work.scratch;
    classes_ = std::max(classes_, work.classes);
  }

  void Report() override {
    const auto since = [&](int64_t doubles::Controls::* count) {
      return static_cast<double>(TheControls().*count - before_.*count);
    };
    const double launches = since(&doubles::Controls::launches);
    double seconds = launches * kLaunchSeconds;
    std::cout << "| kernels | GB | read | written | TFLOP | estimated ms |\n| --- | --- | --- | "
                 "--- | --- | --- |\n";
    for (size_t kind = 0; kind < totals_.size(); ++kind) {
      const Total& t = totals_[kind];
      std::cout << absl::StrFormat("| %s | %.2f | %.2f | %.2f | %.2f | %.1f |\n", kKindNames[kind],
                                   (t.read + t.written) / 1e9, t.read / 1e9, t.written / 1e9,
                                   t.flops / 1e12, t.seconds * 1e3);
      seconds += t.seconds;
    }
    size_t free = 0;
    size_t capacity = 0;
    cudaMemGetInfo(&free, &capacity);
    std::cout << absl::StrFormat(
        "\nLaunches: %.0f\nMost classes at once: %d\nCopies for products, in MB: %.1f\nNCCL calls: "
        "%.0f\n"
        "NCCL bytes, in MB: %.1f\nTo and from the host, in MB: %.1f\nGPU memory, in GiB: %.1f\n"
        "An ESTIMATE of the step on an H100, without NCCL and the host's copies: %.0f ms\n",
        launches, classes_, copies_ / 1e6, since(&doubles::Controls::nccl_calls),
        since(&doubles::Controls::nccl_bytes) / 1e6, since(&doubles::Controls::copied_bytes) / 1e6,
        static_cast<double>(capacity - free) / (1 << 30), seconds * 1e3);
  }

 private:
  struct Total {
    double read = 0;
    double written = 0;
    double flops = 0;
    double seconds = 0;
  };

  doubles::Controls before_;
  std::array<Total, std::size(kKindNames)> totals_;
  double copies_ = 0;
  int64_t classes_ = 0;
};

}  // namespace
}  // namespace lockstep::meter

int main(int argc, char** argv) {
  lockstep::doubles::TheControls().computes = false;
  lockstep::doubles::TheControls().memory_bytes = size_t{80} << 30;
  lockstep::meter::Estimate estimate;
  return lockstep::meter::FollowOneStep(argc, argv, estimate);
}
