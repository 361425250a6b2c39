#include "kernels/cpu/loops.h"

namespace lockstep::kernels::cpu {

namespace {

float* Grow(Buffer& memory, int64_t floats) {
  const int64_t bytes = floats * SizeOf(DType::kF32);
  if (memory.size() < bytes) {
    memory = {};  // First, so that the larger one can take its pages.
    memory = Buffer(bytes, Device::kCpu, Lifetime::kAcrossSteps);
  }
  return reinterpret_cast<float*>(memory.data());
}

}  // namespace

float* ThreadMemory(int64_t floats) {
  thread_local Buffer memory;
  return Grow(memory, floats);
}

float* SharedMemory(int64_t floats) {
  thread_local Buffer memory;
  return Grow(memory, floats);
}

}  // namespace lockstep::kernels::cpu
