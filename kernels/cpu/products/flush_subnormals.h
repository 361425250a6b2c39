// A scope in which this thread's arithmetic takes subnormal numbers as zero, as AMX always does.
//
// The compiler does not know that the mode matters, so the arithmetic belongs in a function that
// is not inlined into the scope.
#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace lockstep::kernels::cpu {

class [[maybe_unused]] FlushSubnormals {
#ifdef __x86_64__
 public:
  FlushSubnormals() { _mm_setcsr(before_ | kFlushResults | kFlushInputs); }
  ~FlushSubnormals() { _mm_setcsr(before_); }

  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
  static constexpr unsigned kFlushResults = 0x8000;
  static constexpr unsigned kFlushInputs = 0x40;

  const unsigned before_ = _mm_getcsr();
#endif
};

}  // namespace lockstep::kernels::cpu
