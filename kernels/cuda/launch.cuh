// Launching kernels, and the shapes of work that most of them have.
//
// Which thread takes which elements follows from the sizes alone, never from the GPU or from an
// address, and no float is added atomically. So a kernel gives the same bits each time.
#pragma once

#include <algorithm>

#include "core/memory/buffer.h"
#include "kernels/cuda/install.h"
#include "kernels/cuda/platform.cuh"
#include "kernels/cuda/runtime.h"

namespace lockstep::kernels::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kThreads = 256;
inline constexpr unsigned kAllLanes = 0xffffffff;

template <typename Args>
void Launch(void (*kernel)(Args), dim3 blocks, int threads, const Args& args, size_t shared = 0) {
  if (blocks.x == 0) return;
  const std::scoped_lock lock(GpuMutex());
  const cudaStream_t stream = StreamForKernel();
  if (shared > 32 << 10) {  // With its static part, it may pass the default of 48 KiB.
    Check(
        cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                             cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared)),
        "cudaFuncSetAttribute");
  }
  Check(LaunchKernel(kernel, blocks, threads, shared, stream, args), "cudaLaunchKernel");
}

// For a loop over the grid.
inline unsigned BlocksFor(int64_t items, int64_t each, int64_t most = 1 << 14) {
  return static_cast<unsigned>(std::min(CeilDiv(items, each), most));
}

template <typename Body>
struct Loop {
  int64_t count;
  int team;
  Body body;
};

// It allows a thread 64 registers. Left to choose, ptxas spills a few to fit one more block.
inline constexpr int kResidentBlocks = 4;

template <typename Body>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    ForEachKernel(const __grid_constant__ Loop<Body> loop) {
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < loop.count;
       i += int64_t{gridDim.x} * kThreads)
    loop.body(i);
}

// Calls body(i) for each i in [0, count), each in one thread.
template <typename Body>
void ForEach(int64_t count, const Body& body) {
  Launch(ForEachKernel<Body>, BlocksFor(count, kThreads), kThreads, {count, 1, body});
}

// A warp or a whole block, on one task. All of its threads make the same calls.
struct Team {
  // Gives each thread the same result. `fold` is commutative.
  template <typename T, typename Fold>
  __device__ T Reduce(T value, const Fold& fold) const {
    for (int distance = kWarp / 2; distance > 0; distance /= 2)
      value = fold(value, __shfl_xor_sync(kAllLanes, value, distance));
    if (size == kWarp) return value;
    __shared__ T parts[kThreads / kWarp];
    __syncthreads();  // The last call's have been read.
    if (rank % kWarp == 0) parts[rank / kWarp] = value;
    __syncthreads();
    value = parts[0];
    for (int i = 1; i < kThreads / kWarp; ++i) value = fold(value, parts[i]);
    return value;
  }

  template <typename T>
  __device__ T Sum(T value) const {
    return Reduce(value, [](T a, T b) { return a + b; });
  }

  __device__ float Max(float value) const {
    return Reduce(value, [](float a, float b) { return fmaxf(a, b); });
  }

  int rank;
  int size;
};

template <typename Body>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    ForTeamsKernel(const __grid_constant__ Loop<Body> loop) {
  const int teams = kThreads / loop.team;
  const Team team{static_cast<int>(threadIdx.x) % loop.team, loop.team};
  for (int64_t i = int64_t{blockIdx.x} * teams + threadIdx.x / loop.team; i < loop.count;
       i += int64_t{gridDim.x} * teams)
    loop.body(i, team);
}

inline int TeamSizeFor(int64_t length) { return length <= 2048 ? kWarp : kThreads; }

// Calls body(i, team) for each i in [0, count), where a task has about `length` elements.
template <typename Body>
void ForTeams(int64_t count, int64_t length, const Body& body) {
  const int team = TeamSizeFor(length);
  Launch(ForTeamsKernel<Body>, BlocksFor(count, kThreads / team), kThreads, {count, team, body});
}

// CUDA's atomics take this type, which is not int64_t.
using AtomicWord = unsigned long long;  // NOLINT(google-runtime-int)

__device__ inline void Report(const FaultSite& site, int64_t value = 0, int64_t limit = 0) {
  if (atomicCAS(reinterpret_cast<AtomicWord*>(&site.record->site), 0, site.id) != 0) return;
  site.record->value = value;
  site.record->limit = limit;
}

}  // namespace lockstep::kernels::cuda
