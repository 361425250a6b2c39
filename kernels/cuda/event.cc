#include "kernels/cuda/event.h"

#include <chrono>
#include <thread>

#include "kernels/cuda/runtime.h"

namespace lockstep::kernels::cuda {
namespace {

void (*watchdog)(double) = nullptr;

}  // namespace

CudaEvent::CudaEvent(cudaStream_t stream) {
  Check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  Check(cudaEventRecord(event_, stream), "cudaEventRecord");
}

// Streams that wait for it still do. This fails only if the GPU has, which the next call tells.
CudaEvent::~CudaEvent() { cudaEventDestroy(event_); }

void CudaEvent::Join() {
  const std::scoped_lock lock(GpuMutex());
  HoldUp(CurrentStream());
}

bool CudaEvent::Passed() {
  const cudaError_t status = cudaEventQuery(event_);
  status == cudaErrorNotReady ? static_cast<void>(cudaGetLastError())
                              : Check(status, "running the queued work");
  return status == cudaSuccess;
}

void CudaEvent::HoldUp(cudaStream_t stream) {
  Check(cudaStreamWaitEvent(stream, event_, 0), "cudaStreamWaitEvent");
}

void CudaEvent::Wait() {
  const auto start = std::chrono::steady_clock::now();
  while (!Passed()) {
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    if (watchdog) watchdog(waited.count());
    waited.count() < 1 ? std::this_thread::yield()
                       : std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void SetWatchdog(void (*watch)(double seconds)) { watchdog = watch; }

}  // namespace lockstep::kernels::cuda
