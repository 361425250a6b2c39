#include "ops/state/origin.h"

#include <atomic>
#include <cstring>

#include "core/threads.h"
#include "ops/state/encoded_weight.h"
#include "ops/state/parameter.h"

namespace lockstep {

bool ReadRounded(const ValueReader& read, int64_t size, DType dtype, void* data) {
  constexpr int64_t kPiece = 1 << 14;
  const auto cast = kernels::BackendFor(Device::kCpu).cast;
  std::atomic<bool> exact = true;
  ParallelTasks(CeilDiv(size, kPiece), [&](int64_t piece) {
    const int64_t start = piece * kPiece;
    const int64_t n = std::min(kPiece, size - start);
    const kernels::Array to{static_cast<std::byte*>(data) + start * SizeOf(dtype), dtype, {n}};
    if (dtype == DType::kF32) return read(start, std::span(to.as<float>(), n));
    float given[kPiece];
    float kept[kPiece];
    read(start, std::span(given, n));
    cast({given, DType::kF32, {n}}, to);
    cast(to, {kept, DType::kF32, {n}});
    if (std::memcmp(given, kept, n * sizeof(float)) != 0) exact = false;
  });
  return exact;
}

void FillFrom(const Tensor& tensor, DType exact_in, ValueReader read) {
  RequireWritable(tensor);
  const auto shared = std::make_shared<const ValueReader>(std::move(read));
  Storage& storage = StorageOf(tensor);
  storage.Overwrite([shared, size = NumElements(tensor.shape()).value(), dtype = tensor.dtype()](
                        void* data) { ReadRounded(*shared, size, dtype, data); });
  if (storage.parameter) storage.parameter->origin = std::make_shared<Origin>(exact_in, shared);
}

}  // namespace lockstep
