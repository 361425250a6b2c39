// For tests that run on a GPU, and on the doubles in its place.
#pragma once

#include <cuda_runtime_api.h>

#include "core/device.h"
#include "core/testing.h"

namespace lockstep {

// Empty if there are so many.
inline std::string WhyNoGpus(int wanted = 1) {
  const absl::Status status = CatchErrors([] { UseDevice(Device::kCuda); });
  if (!status.ok()) return std::string(status.message());
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count >= wanted
             ? ""
             : absl::StrCat("it needs ", wanted, " GPUs");
}

// Leaves Device::kCuda in use.
#define SKIP_WITHOUT_GPUS(count) \
  if (const std::string reason = WhyNoGpus(count); !reason.empty()) GTEST_SKIP() << reason

class OnGpu : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_GPUS(1); }
};

}  // namespace lockstep
