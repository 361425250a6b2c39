#include "core/memory/accelerator.h"
#include "kernels/backend.h"
#include "kernels/cpu/isa.h"

namespace lockstep::kernels {
namespace {

const Backend* cuda_backend = nullptr;

}  // namespace

const Backend& BackendFor(Device device) {
  return AcceleratorOf(device) ? *cuda_backend : cpu::CurrentBackend();
}

bool RegisterCudaBackend(const Backend& backend) {
  cuda_backend = &backend;
  return true;
}

RunningOp& CurrentOp() {
  thread_local RunningOp op;
  return op;
}

}  // namespace lockstep::kernels
