// Linking this makes Device::kCuda work.
#include "kernels/cuda/install.h"
#include "kernels/cuda/offload.h"
#include "kernels/cuda/runtime.h"

namespace lockstep::kernels::cuda {
namespace {

Backend MakeBackend() {
  Backend backend{.fetch = Fetch, .store = Store};
  for (const auto install : {InstallAttention, InstallCopies, InstallDecode, InstallElementwise,
                             InstallGradientSum, InstallIndexing, InstallMatMul, InstallNorms,
                             InstallReduce, InstallSoftmax, InstallUpdate}) {
    install(backend);
  }
  return backend;
}

const Backend kBackend = MakeBackend();
const bool kRegistered = RegisterCudaBackend(kBackend) && RegisterAccelerator(Gpu);

}  // namespace
}  // namespace lockstep::kernels::cuda
