#include "kernels/cpu/loops.h"

namespace lockstep::kernels::cpu {

float* ThreadMemory(int64_t floats) {
  thread_local Buffer memory;
  const int64_t bytes = floats * SizeOf(DType::kF32);
  if (memory.size() < bytes) memory = Buffer(bytes);
  return reinterpret_cast<float*>(memory.data());
}

}  // namespace lockstep::kernels::cpu
