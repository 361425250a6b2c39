// Copies operands into the f32 layouts that the tile reads. Included once for each target.
#if defined(LOCKSTEP_PACK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_PACK_INL_H_
#undef LOCKSTEP_PACK_INL_H_
#else
#define LOCKSTEP_PACK_INL_H_
#endif

#include "kernels/cpu/patch.h"
#include "kernels/cpu/tile-inl.h"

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

// to[k * to_row + i] = element k of line i. Columns of `to` up to the next whole vector are zero.
inline void PackTransposed(const Patch& from, float* to, int64_t to_row) {
  // The lines go through a copy even in f32: at a stride of some pages, they would share a cache
  // set.
  constexpr int64_t kPiece = 128;
  constexpr int64_t kStride = kPiece + 16;
  HWY_ALIGN float piece[kLanes * kStride];
  for (int64_t first = 0; first < from.lines; first += kLanes) {
    for (int64_t k = 0; k < from.length; k += kPiece) {
      const int64_t n = std::min(kPiece, from.length - k);
      for (int64_t i = 0; i < kLanes; ++i) {
        if (first + i < from.lines) {
          CopyToFloats(*from.array, from.offset + (first + i) * from.stride + k, n,
                       piece + i * kStride);
        } else {
          std::fill_n(piece + i * kStride, n, 0.0F);
        }
      }
      TransposeRows(piece, kStride, n, to + k * to_row + first, to_row);
    }
  }
}

// Cuts each line into pieces of kWidth. Piece j of line k goes to to[j * panel + k * kWidth], and
// the last is filled up with zeros.
template <int64_t kWidth>
void PackPanels(const Patch& from, float* to, int64_t panel) {
  constexpr int64_t kLines = 8;  // Together they fill whole cache lines of a panel.
  constexpr int64_t kPiece = 384;
  static_assert(kPiece % kWidth == 0);
  for (int64_t first = 0; first < from.lines; first += kLines) {
    const int64_t lines = std::min(kLines, from.lines - first);
    for (int64_t start = 0; start < from.length; start += kPiece) {
      const int64_t n = std::min(kPiece, from.length - start);
      float scratch[kLines][kPiece];
      const float* in[kLines];
      for (int64_t k = 0; k < lines; ++k) {
        const int64_t offset = from.offset + (first + k) * from.stride + start;
        in[k] = Read(*from.array, offset, n, scratch[k]);
      }
      float* out = to + start / kWidth * panel + first * kWidth;
      int64_t j = 0;
      for (; j + kWidth <= n; j += kWidth, out += panel) {
        // Many narrow panels are more streams than the processor follows.
        for (int64_t i = 0; kWidth == kTileRows && i < kLines * kWidth; i += 16)
          __builtin_prefetch(out + kLines * kWidth + i, 1);
        for (int64_t k = 0; k < lines; ++k) {
          if constexpr (kWidth % kLanes == 0) {
            for (int64_t i = 0; i < kWidth; i += kLanes)
              hn::StoreU(hn::LoadU(kD, in[k] + j + i), kD, out + k * kWidth + i);
          } else {
            std::memcpy(out + k * kWidth, in[k] + j, kWidth * sizeof(float));
          }
        }
      }
      for (int64_t k = 0; k < lines && j < n; ++k) {
        std::fill(std::copy(in[k] + j, in[k] + n, out + k * kWidth), out + (k + 1) * kWidth, 0.0F);
      }
    }
  }
}

}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
