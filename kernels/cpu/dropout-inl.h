// A dropout mask, applied a row at a time. Included once for each target.
#if defined(LOCKSTEP_DROPOUT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_DROPOUT_INL_H_
#undef LOCKSTEP_DROPOUT_INL_H_
#else
#define LOCKSTEP_DROPOUT_INL_H_
#endif

#include "core/math/random.h"
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {

class SampleDropout {
 public:
  SampleDropout(const DropoutMask& mask, int64_t sample)
      : key_(mask.rate == 0 ? 0 : FoldKey(FoldKey(*mask.step_key, mask.site), sample)),
        threshold_(mask.Threshold()),
        scale_(mask.Scale()) {}

  // The vector form of RowBits. `from` and `to` may be one row.
  HWY_INLINE void Apply(int64_t row, const float* from, int64_t n, float* to,
                        int64_t first_column = 0) const {
    const hn::RebindToUnsigned<D> d;
    const uint64_t row_key = FoldKey(key_, row);
    const auto high = hn::Set(d, static_cast<uint32_t>(row_key >> 32));
    const auto step = hn::Set(d, static_cast<uint32_t>(kLanes * kRowFactor0));
    const auto threshold = hn::Set(d, threshold_);
    const V scale = Splat(scale_);
    auto counter =
        hn::Iota(d, static_cast<uint32_t>(row_key + first_column)) * hn::Set(d, kRowFactor0);
    ForBlocks(n, [&](auto block) HWY_ATTR {
      auto x = hn::Xor3(counter, hn::ShiftRight<15>(counter), high) * hn::Set(d, kRowFactor1);
      x = hn::Xor(x, hn::ShiftRight<15>(x)) * hn::Set(d, kRowFactor2);
      const V factor = hn::IfThenZeroElse(hn::RebindMask(kD, x < threshold), scale);
      block.Store(block.Load(from) * factor, to);
      counter += step;
    });
  }

 private:
  uint64_t key_;
  uint32_t threshold_;
  float scale_;
};

// Calls body(row, dropout, row within its sample) for the rows of `x` from `begin` to `end`.
template <typename Body>
HWY_INLINE void ForDroppedRows(const Array& x, const DropoutMask& mask, int64_t begin, int64_t end,
                               const Body& body) {
  const int64_t padded = x.extents.size() < 2 ? 1 : x.rows() / x.extents[0];
  const int64_t* const starts = mask.samples.at;
  const int64_t count = mask.samples.count;
  for (int64_t row = begin; row < end;) {
    const int64_t sample =
        starts ? std::upper_bound(starts + 1, starts + count, row) - starts - 1 : row / padded;
    const int64_t first = starts ? starts[sample] : sample * padded;
    const int64_t next = !starts ? first + padded : (sample + 1 < count ? starts[sample + 1] : end);
    const SampleDropout dropout(mask, sample);
    for (; row < std::min(next, end); ++row) body(row, dropout, row - first);
  }
}

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
