// Runs a kernel's grid on the host: one block at a time, with a fiber for each thread.
//
// A warp runs alone until it reaches a barrier, and the order of blocks, warps and lanes changes
// from launch to launch. So a missing barrier gives wrong or changing results.
#pragma once

#include <vector_types.h>

#include <cstddef>
#include <cstdint>
#include <functional>

// NOLINTBEGIN(readability-identifier-naming)
extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 gridDim;
// NOLINTEND(readability-identifier-naming)

namespace lockstep::harness {

// Aborts if the threads wait for each other in vain. Dynamic shared memory starts as NaN.
void RunGrid(dim3 blocks, int threads, size_t shared_bytes, const std::function<void()>& kernel);

// The rest are for the kernel's threads.

std::byte* SharedMemory();
void WaitForBlock();

// As cp.async at its worst: the target is NaN from the start until the thread waits. A null source
// gives zeros.
void StartCopy(void* to, const void* from, size_t bytes);
void FinishCopies();

// What a lane shows the others.
struct Offer {
  uint32_t words[6];
};

// Waits for the whole warp. The 32 offers last until the lane's next call has returned.
const Offer* MeetWarp(const Offer& own);

// The instructions of kernels/cuda/platform.cuh, after the PTX manual.
enum class MmaType : uint8_t { kF16, kBF16, kTf32 };
void Mma(MmaType type, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void LoadMatrices(bool transposed, const uint32_t (&own_row)[4], uint32_t (&out)[4]);

[[noreturn]] void Die(const char* reason);

}  // namespace lockstep::harness
