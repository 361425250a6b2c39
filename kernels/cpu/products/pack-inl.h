// Copies operands into the layouts that a unit reads. Included once for each target.
#if defined(LOCKSTEP_PACK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_PACK_INL_H_
#undef LOCKSTEP_PACK_INL_H_
#else
#define LOCKSTEP_PACK_INL_H_
#endif

#include "kernels/cpu/products/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {

// Four elements from each of the rows 0, 4, 8 and so on.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadQuads(Tag d, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(d, LoadQuads(half, from + hn::MaxLanes(half) * stride, stride),
                       LoadQuads(half, from, stride));
  }
}

// to[k * to_row + i] = from[i * stride + k], for kLanes values of i and n of k.
HWY_INLINE void TransposeRows(const float* from, int64_t stride, int64_t n, float* to,
                              int64_t to_row) {
  int64_t k = 0;
  for (; k + 4 <= n; k += 4, to += 4 * to_row) {
    const V r0 = LoadQuads(kD, from + k, stride);
    const V r1 = LoadQuads(kD, from + stride + k, stride);
    const V r2 = LoadQuads(kD, from + 2 * stride + k, stride);
    const V r3 = LoadQuads(kD, from + 3 * stride + k, stride);
    const V low02 = hn::InterleaveLower(kD, r0, r2);
    const V low13 = hn::InterleaveLower(kD, r1, r3);
    const V high02 = hn::InterleaveUpper(kD, r0, r2);
    const V high13 = hn::InterleaveUpper(kD, r1, r3);
    hn::StoreU(hn::InterleaveLower(kD, low02, low13), kD, to);
    hn::StoreU(hn::InterleaveUpper(kD, low02, low13), kD, to + to_row);
    hn::StoreU(hn::InterleaveLower(kD, high02, high13), kD, to + 2 * to_row);
    hn::StoreU(hn::InterleaveUpper(kD, high02, high13), kD, to + 3 * to_row);
  }
  for (; k < n; ++k, to += to_row) {
    for (int64_t i = 0; i < kLanes; ++i) to[i] = from[i * stride + k];
  }
}

// to[i * to_row + k] = word k of line i. Rows of `to` are filled with zeros to a whole vector.
inline void PackLines(const Words& from, float* to, int64_t to_row) {
  const int64_t length = from.length();
  for (int64_t i = 0, lines = from.lines(); i < lines; ++i, to += to_row) {
    if (length % kLanes != 0) hn::StoreU(hn::Zero(kD), kD, to + length / kLanes * kLanes);
    from.Copy(i, 0, length, to);
  }
}

inline constexpr int64_t kTransposedPiece = 128;

// to[k * to_row + i] = word k of line i. Rows of `to` are filled with zeros to a whole vector.
inline void PackTransposed(const Words& from, float* to, int64_t to_row) {
  // The lines go through a copy even in f32: at a stride of some pages, they would share a cache
  // set.
  constexpr int64_t kStride = kTransposedPiece + 16;
  HWY_ALIGN float piece[kLanes * kStride];
  const int64_t lines = from.lines();
  const int64_t length = from.length();
  for (int64_t first = 0; first < lines; first += kLanes) {
    for (int64_t k = 0; k < length; k += kTransposedPiece) {
      const int64_t n = std::min(kTransposedPiece, length - k);
      for (int64_t i = 0; i < kLanes; ++i) {
        if (first + i < lines) {
          from.Prefetch(first + kLanes + i, k, n);
          from.Copy(first + i, k, n, piece + i * kStride);
        } else {
          std::fill_n(piece + i * kStride, n, 0.0F);
        }
      }
      TransposeRows(piece, kStride, n, to + k * to_row + first, to_row);
    }
  }
}

// Cuts the lines from `begin` to `end` into pieces of `width`, which is a number of whole vectors
// or a constant. Piece j of line k goes to to[j * panel + k * width], and the last is filled up
// with zeros.
template <typename Width>
void PackPanels(const Words& from, int64_t begin, int64_t end, Width width, float* to,
                int64_t panel) {
  constexpr int64_t kLines = 8;    // Together they fill whole cache lines of a panel.
  constexpr int64_t kPiece = 384;  // A multiple of every width.
  const int64_t length = from.length();
  for (int64_t first = begin; first < end; first += kLines) {
    const int64_t lines = std::min(kLines, end - first);
    for (int64_t start = 0; start < length; start += kPiece) {
      const int64_t n = std::min(kPiece, length - start);
      float scratch[kLines][kPiece];
      const float* in[kLines];
      for (int64_t k = 0; k < lines; ++k) {
        from.Prefetch(first + kLines + k, start, n);
        in[k] = from.Read(first + k, start, n, scratch[k]);
      }
      float* out = to + start / width * panel + first * width;
      int64_t j = 0;
      for (; j + width <= n; j += width, out += panel) {
        if constexpr (std::is_integral_v<Width>) {
          for (int64_t i = 0; i < width; i += kLanes) {
            for (int64_t k = 0; k < lines; ++k)
              hn::StoreU(hn::LoadU(kD, in[k] + j + i), kD, out + k * width + i);
          }
        } else {
          // Many narrow panels are more streams than the processor follows.
          for (int64_t i = 0; i < kLines * width; i += 16)
            __builtin_prefetch(out + kLines * width + i, 1);
          for (int64_t k = 0; k < lines; ++k)
            std::memcpy(out + k * width, in[k] + j, width * sizeof(float));
        }
      }
      for (int64_t k = 0; k < lines && j < n; ++k) {
        std::fill(std::copy(in[k] + j, in[k] + n, out + k * width), out + (k + 1) * width, 0.0F);
      }
    }
  }
}

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
