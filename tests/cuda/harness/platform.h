// Included before a .cu file, this lets a host compiler build it. It stands in for nvcc's built-in
// names, and for kernels/cuda/platform.cuh.
#pragma once
#define LOCKSTEP_KERNELS_CUDA_PLATFORM_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "tests/cuda/doubles/device.h"
#include "tests/cuda/harness/blocks.h"

// NOLINTBEGIN(bugprone-reserved-identifier,google-runtime-int)
#undef __device__
#undef __global__
#undef __grid_constant__
#undef __launch_bounds__
#undef __shared__
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __noinline__
#define __shared__ static  // One block runs at a time.

inline void __syncthreads() { lockstep::harness::WaitForBlock(); }

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  if (mask != 0xffffffff) lockstep::harness::Die("the harness shuffles whole warps only");
  lockstep::harness::Offer own{};
  std::memcpy(own.words, &value, sizeof(T));
  std::memcpy(&value, lockstep::harness::MeetWarp(own)[threadIdx.x % 32 ^ distance].words,
              sizeof(T));
  return value;
}

// There is none for floats, on purpose.
inline unsigned long long atomicAdd(unsigned long long* word, unsigned long long amount) {
  return std::exchange(*word, *word + amount);
}

inline unsigned long long atomicCAS(unsigned long long* word, unsigned long long expected,
                                    unsigned long long value) {
  return std::exchange(*word, *word == expected ? value : *word);
}

inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
// NOLINTEND(bugprone-reserved-identifier,google-runtime-int)

namespace lockstep::kernels::cuda {

template <typename Args>
cudaError_t LaunchKernel(void (*kernel)(Args), dim3 blocks, int threads, size_t shared,
                         cudaStream_t stream, Args args) {
  static_assert(std::is_trivially_copy_constructible_v<Args> && sizeof(Args) <= 4096);
  return doubles::Launch(reinterpret_cast<const void*>(kernel), blocks, threads, shared, stream,
                         [=] { kernel(args); });
}

inline std::byte* DynamicShared() { return harness::SharedMemory(); }

template <typename Words>
void StoreWhole(Words* to, Words words) {
  *to = words;
}

template <int kBytes>
void StartCopy(void* to, const void* from, bool real) {
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % kBytes != 0)
    harness::Die("an address for cp.async is not aligned");
  harness::StartCopy(to, real ? from : nullptr, kBytes);
}

inline void WaitForCopies() { harness::FinishCopies(); }

template <bool kTransposed>
void LoadMatrices(const void* row, uint32_t (&out)[4]) {
  if (reinterpret_cast<uintptr_t>(row) % 16 != 0) harness::Die("a row for ldmatrix is not aligned");
  uint32_t own[4];
  std::memcpy(own, row, sizeof(own));
  harness::LoadMatrices(kTransposed, own, out);
}

template <typename T>
void Mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  using enum harness::MmaType;
  harness::Mma(sizeof(T) == 4 ? kTf32 : (std::is_same_v<T, __half> ? kF16 : kBF16), c, a, b0, b1);
}

// To nearest, ties away from zero.
inline uint32_t ToTf32(float x) {
  return std::isnan(x) ? 0x7fffe000 : (std::bit_cast<uint32_t>(x) + 0x1000) & 0xffffe000;
}

inline float FastExp2(float x) { return x < -126 ? 0 : std::exp2(x); }

}  // namespace lockstep::kernels::cuda
