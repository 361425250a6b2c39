// Dropout. Its gradient is the same call, so no mask is stored.
#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/dropout.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/dropout-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

void Dropout(const Array& x, const DropoutMask& mask, const Array& y) {
  if (x.size() == 0) return;
  const int64_t n = x.columns();
  ParallelFor(x.rows(), n, [&](int64_t begin, int64_t end) HWY_ATTR {
    float* const scratch = Workspace(n)[0];
    ForDroppedRows(x, mask, begin, end,
                   [&](int64_t row, const SampleDropout& dropout, int64_t place) HWY_ATTR {
                     float* out = Target(y, row * n, scratch);
                     dropout.Apply(place, Read(x, row * n, n, scratch), n, out, mask.first);
                     Write(out, n, y, row * n);
                   });
  });
}

void Install(Backend& backend) { backend.dropout = Dropout; }

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(Install);
void InstallDropout(Backend& backend) { HWY_DYNAMIC_DISPATCH(Install)(backend); }
}  // namespace lockstep::kernels::cpu
#endif
