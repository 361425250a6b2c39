// Each source fills in its part of the table of kernels.
#pragma once

#include <atomic>

#include "core/memory/buffer.h"
#include "kernels/backend.h"

namespace lockstep::kernels::cuda {

void InstallAttention(Backend& backend);
void InstallCopies(Backend& backend);
void InstallDecode(Backend& backend);
void InstallElementwise(Backend& backend);
void InstallGradientSum(Backend& backend);
void InstallIndexing(Backend& backend);
void InstallMatMul(Backend& backend);
void InstallNorms(Backend& backend);
void InstallReduce(Backend& backend);
void InstallSoftmax(Backend& backend);
void InstallUpdate(Backend& backend);

void FillZeros(const Array& out);

// Copies the last two axes of `in` into those of `out`, of any float dtype. It cuts what does not
// fit, and fills the rest with zeros.
void Resize(const Array& in, const Array& out);

// A product with one thread for each result. It is slow, and takes any sizes and addresses.
void PlainProduct(const MatMulSizes& sizes, const Array& a, const Array& b, const Array& bias,
                  const Array& c);

// As `accumulate_gradient`. The gradient may be the sum itself, if that is fresh, or lie in `kept`.
void AddTerm(const Array& gradient, const Contribution& how, const SummedGradient& into,
             Buffer kept);

// Memory for the kernels that are launched while it lives.
class Scratch : public Array {
 public:
  Scratch(DType type, const Extents& shape)
      : Array{nullptr, type, shape}, buffer_(size() * SizeOf(type), Device::kCuda) {
    data = buffer_.data();
    bytes_so_far += buffer_.size();
  }

  // For a launch that is put off.
  Buffer Release() { return std::move(buffer_); }

  static inline std::atomic<int64_t> bytes_so_far = 0;  // For the benchmarks.

 private:
  Buffer buffer_;
};

}  // namespace lockstep::kernels::cuda
