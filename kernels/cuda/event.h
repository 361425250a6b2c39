// A point in a stream, and the host's wait for it.
#pragma once

#include <cuda_runtime_api.h>

#include "core/memory/accelerator.h"

namespace lockstep::kernels::cuda {

class CudaEvent final : public DeviceEvent {
 public:
  // After all that `stream` has been given so far.
  explicit CudaEvent(cudaStream_t stream);
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override;

  void Join() override;
  bool Passed() override;

  // What `stream` is given from now on waits for it.
  void HoldUp(cudaStream_t stream);

  // It polls, since a blocking call could not notice that another rank is gone.
  void Wait();

 private:
  cudaEvent_t event_ = nullptr;
};

// Called again and again while the host waits for the GPU, with the seconds so far. It may throw.
void SetWatchdog(void (*watch)(double seconds));

}  // namespace lockstep::kernels::cuda
