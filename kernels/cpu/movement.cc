// Kernels that move elements without looking at them.
#include <cstring>
#include <numeric>

#include "core/error.h"
#include "core/memory/offload.h"
#include "kernels/cpu/install.h"
#include "kernels/cpu/loops.h"

namespace lockstep::kernels::cpu {
namespace {

void Copy(const Extents& extents, const Array& x, const Layout& from, const Array& y,
          const Layout& to) {
  const StridedLoop<2> loop(extents, {from, to});
  WithBitsOf(x.dtype, [&]<typename T>(T) {
    loop.ForEachRun([&](const auto& at, int64_t n) {
      const T* in = x.as<T>() + at[0];
      T* out = y.as<T>() + at[1];
      if (loop.step(0) == 1 && loop.step(1) == 1) {
        std::memcpy(out, in, n * sizeof(T));
      } else {
        for (int64_t i = 0; i < n; ++i) out[i * loop.step(1)] = in[i * loop.step(0)];
      }
    });
  });
}

void Where(const Array& condition, const Array& a, const Array& b, const Array& y) {
  const StridedLoop<4> loop(
      y.extents,
      {BroadcastLayout(condition.extents, y.extents), BroadcastLayout(a.extents, y.extents),
       BroadcastLayout(b.extents, y.extents), DenseLayout(y.extents)});
  WithBitsOf(y.dtype, [&]<typename T>(T) {
    loop.ForEachRun([&](const auto& at, int64_t n) {
      for (int64_t i = 0; i < n; ++i) {
        y.as<T>()[at[3] + i] = condition.as<uint8_t>()[at[0] + i * loop.step(0)] != 0
                                   ? a.as<T>()[at[1] + i * loop.step(1)]
                                   : b.as<T>()[at[2] + i * loop.step(2)];
      }
    });
  });
}

void Iota(const Array& y) { std::iota(y.as<int64_t>(), y.as<int64_t>() + y.size(), int64_t{0}); }

void Fetch(const Array& offloaded, int64_t start, const Array& piece) {
  const int64_t size = SizeOf(piece.dtype);
  CopyOffloaded(offloaded.as<std::byte>() + start * size, piece.size() * size,
                piece.as<std::byte>());
}

void Store(const Array& piece, int64_t start, const Array& offloaded) {
  const int64_t size = SizeOf(piece.dtype);
  CopyOffloaded(piece.as<std::byte>(), piece.size() * size,
                offloaded.as<std::byte>() + start * size);
}

void Check(const Array& condition, const std::string& message) {
  Require(*condition.as<bool>(), message);
}

}  // namespace

void InstallMovement(Backend& backend) {
  backend.copy = Copy;
  backend.where = Where;
  backend.iota = Iota;
  backend.fetch = Fetch;
  backend.store = Store;
  backend.check = Check;
}

}  // namespace lockstep::kernels::cpu
