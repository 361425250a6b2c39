// All that the kernels take from nvcc beyond its built-in names: the launch, and a few instructions
// of sm_80. Fragments are laid out as in the PTX manual, under "Matrix Fragments for mma".
#ifndef LOCKSTEP_KERNELS_CUDA_PLATFORM_CUH_
#define LOCKSTEP_KERNELS_CUDA_PLATFORM_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace lockstep::kernels::cuda {

template <typename Args>
cudaError_t LaunchKernel(void (*kernel)(Args), dim3 blocks, int threads, size_t shared,
                         cudaStream_t stream, Args args) {
  void* pointers[] = {&args};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), blocks, dim3(threads), pointers,
                          shared, stream);
}

__device__ inline std::byte* DynamicShared() {
  extern __shared__ __align__(16) std::byte dynamic_shared[];
  return dynamic_shared;
}

// A plain assignment of the same type may be compiled to one store for each word.
template <typename Words>
__device__ inline void StoreWhole(Words* to, Words words) {
  __stwb(to, words);
}

// Starts a copy of 4 or 16 aligned bytes from global to shared memory, or if not `real`, of zeros.
template <int kBytes>
__device__ inline void StartCopy(void* to, const void* from, bool real) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  const size_t source = __cvta_generic_to_global(from);
  const int read = real ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source),
                 "r"(read)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(source),
                 "r"(read)
                 : "memory");
  }
}

// Those that this thread has started.
__device__ inline void WaitForCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Four 8 x 8 matrices of 16 bits. Lanes 8 i to 8 i + 7 give the rows of matrix i.
template <bool kTransposed>
__device__ inline void LoadMatrices(const void* row, uint32_t (&out)[4]) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(address)
                 : "memory");
  }
}

#define LOCKSTEP_MMA(shape, type)                                                \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type           \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                  \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// c[16, 8] += a[16, k] b[k, 8] on the tensor cores, where k is 16, or for float, 8 values of TF32.
template <typename T>
__device__ inline void Mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (std::is_same_v<T, __half>) {
    LOCKSTEP_MMA("m16n8k16", "f16");
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    LOCKSTEP_MMA("m16n8k16", "bf16");
  } else {
    LOCKSTEP_MMA("m16n8k8", "tf32");
  }
}

#undef LOCKSTEP_MMA

// The bits of the nearest TF32 value.
__device__ inline uint32_t ToTf32(float x) {
  uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

// Within two units in the last place.
__device__ inline float FastExp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

}  // namespace lockstep::kernels::cuda

#endif
