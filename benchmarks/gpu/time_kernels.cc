#include "benchmarks/gpu/time_kernels.h"

#include <algorithm>
#include <iostream>
#include <map>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/gpu/meter.h"
#include "kernels/cuda/install.h"
#include "kernels/cuda/runtime.h"

namespace lockstep::meter {
namespace {

using kernels::cuda::Check;

// It also sends the open batch, so a kernel's time includes what it had put off.
cudaEvent_t Now() {
  cudaEvent_t event = nullptr;
  Check(cudaEventCreateWithFlags(&event, cudaEventDefault), "cudaEventCreateWithFlags");
  Check(cudaEventRecord(event, kernels::cuda::CurrentStream()), "cudaEventRecord");
  return event;
}

double SecondsBetween(cudaEvent_t start, cudaEvent_t end) {
  kernels::cuda::Gpu().Synchronize();
  float milliseconds = 0;
  Check(cudaEventElapsedTime(&milliseconds, start, end), "cudaEventElapsedTime");
  return milliseconds / 1e3;
}

double BestSeconds(absl::FunctionRef<void()> work) {
  double best = HUGE_VAL;
  for (int i = 0; i < 5; ++i) {
    cudaEvent_t start = Now();
    work();
    best = std::min(best, SecondsBetween(start, Now()));
  }
  return best;
}

// The bounds are what this GPU reaches in a long copy, and in a large square product.
double BytesInASecond() {
  const kernels::cuda::Scratch halves(DType::kBool, {2, 1 << 28});
  const auto copy = [&] {
    kernels::cuda::Gpu().CopyWithin(halves.data, 1 << 28, halves.as<std::byte>() + (1 << 28));
  };
  return static_cast<double>(halves.size()) / BestSeconds(copy);
}

double FlopsInASecond(DType dtype) {
  constexpr int64_t kSide = 8192;
  const kernels::Backend& backend = kernels::BackendFor(Device::kCuda);
  const kernels::cuda::Scratch factor(dtype, {kSide, kSide});
  const kernels::cuda::Scratch product(dtype, {kSide, kSide});
  backend.fill(0.1, factor);
  return 2.0 * kSide * kSide * kSide / BestSeconds([&] {
           backend.matmul({.m = kSide, .n = kSide, .k = kSide, .transpose_b = true}, factor, factor,
                          {}, product);
         });
}

class Timer final : public Listener {
 public:
  void Begin() override {}

  // Calls of one kernel that follow each other share their events, as they may share a launch.
  void BeforeKernel(std::string_view name) override {
    if (starts_.empty() || starts_.back().first != name) starts_.emplace_back(name, Now());
  }

  void AfterKernel(std::string_view name, Kind /*kind*/, const Work& work) override {
    works_.emplace_back(name, work);
  }

  void Report() override {
    starts_.emplace_back("", Now());
    std::map<std::string_view, Row> rows;
    for (size_t i = 0; i + 1 < starts_.size(); ++i)
      rows[starts_[i].first].seconds += SecondsBetween(starts_[i].second, starts_[i + 1].second);
    const double bandwidth = BytesInASecond();
    std::map<DType, double> peaks;
    for (const auto& [name, work] : works_) {
      if (work.flops > 0 && !peaks.contains(work.dtype))
        peaks[work.dtype] = FlopsInASecond(work.dtype);
      rows[name].bound += std::max((work.read + work.written) / bandwidth,
                                   work.flops > 0 ? work.flops / peaks[work.dtype] : 0);
    }
    std::cout << absl::StrFormat("%s: %.0f GB/s", kernels::cuda::Gpu().Model(), bandwidth / 1e9);
    for (const auto& [dtype, peak] : peaks)
      std::cout << absl::StrFormat(", %.0f TFLOP/s in %s", peak / 1e12, NameOf(dtype));
    std::cout << "\n\n| kernel | ms | bound, ms | share of the bound's speed |\n| --- | --- | --- "
                 "| --- |\n";
    std::vector<std::pair<std::string_view, Row>> sorted(rows.begin(), rows.end());
    std::ranges::sort(sorted, std::greater(), [](const auto& row) { return row.second.seconds; });
    for (const auto& [name, row] : sorted) {
      std::cout << absl::StrFormat("| %s | %.3f | %.3f | %.0f%% |\n", name, row.seconds * 1e3,
                                   row.bound * 1e3, 100 * row.bound / row.seconds);
    }
  }

 private:
  struct Row {
    double seconds = 0;
    double bound = 0;
  };

  std::vector<std::pair<std::string_view, cudaEvent_t>> starts_;
  std::vector<std::pair<std::string_view, Work>> works_;
};

}  // namespace

int TimeKernels(int argc, char** argv) {
  Timer timer;
  return FollowOneStep(argc, argv, timer);
}

}  // namespace lockstep::meter
