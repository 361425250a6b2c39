// Linking this makes Device::kCuda work.
#include "kernels/cuda/install.h"
#include "kernels/cuda/runtime.h"

namespace lockstep::kernels::cuda {
namespace {

void CopyAside(const std::byte* from, int64_t bytes, std::byte* to) {
  Gpu().RunAside(kCopyStream, [&] { Gpu().CopyWithin(from, bytes, to); })->Join();
}

void Fetch(const Array& offloaded, int64_t start, const Array& piece) {
  const int64_t size = SizeOf(piece.dtype);
  CopyAside(offloaded.as<std::byte>() + start * size, piece.size() * size, piece.as<std::byte>());
}

void Store(const Array& piece, int64_t start, const Array& offloaded) {
  const int64_t size = SizeOf(piece.dtype);
  CopyAside(piece.as<std::byte>(), piece.size() * size, offloaded.as<std::byte>() + start * size);
}

Backend MakeBackend() {
  Backend backend{.fetch = Fetch, .store = Store};
  for (const auto install :
       {InstallAttention, InstallDecode, InstallElementwise, InstallGradientSum, InstallIndexing,
        InstallMatMul, InstallReduce, InstallRows, InstallUpdate}) {
    install(backend);
  }
  return backend;
}

const Backend kBackend = MakeBackend();
const bool kRegistered = RegisterCudaBackend(kBackend) && RegisterAccelerator(Gpu);

}  // namespace
}  // namespace lockstep::kernels::cuda
