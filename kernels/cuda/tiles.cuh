// Products of tiles in shared memory, on the tensor cores. A warp has 16 rows of a result.
//
// A lane's part of a 16 x 8 fragment is two neighbours in each of two rows, eight apart. f32 goes
// as a TF32 value and its remainder, in three products, which keeps 21 of its 24 bits.
#pragma once

#include "kernels/cuda/arrays.cuh"

namespace lockstep::kernels::cuda {

inline constexpr int kTileThreads = 128;
inline constexpr int kTileRows = kTileThreads / kWarp * 16;

// Element e of a lane's fragment f is in this row and column of its block's result.
__device__ inline int FragmentRow(int e) {
  return static_cast<int>(threadIdx.x / kWarp * 16 + threadIdx.x % kWarp / 4) + e / 2 * 8;
}
__device__ inline int FragmentColumn(int f, int e) {
  return f * 8 + static_cast<int>(threadIdx.x % 4) * 2 + e % 2;
}

template <int kColumns>
struct Fragments {
  // Calls body(f, e) for each of the lane's elements.
  template <typename Body>
  __device__ static void ForEach(const Body& body) {
#pragma unroll
    for (int f = 0; f < kColumns / 8; ++f) {
#pragma unroll
      for (int e = 0; e < 4; ++e) body(f, e);
    }
  }

  float values[kColumns / 8][4] = {};
};

// Over the four lanes that share a row.
template <typename Fold>
__device__ inline float FoldRow(float value, const Fold& fold) {
  value = fold(value, __shfl_xor_sync(kAllLanes, value, 1));
  return fold(value, __shfl_xor_sync(kAllLanes, value, 2));
}

// Two neighbours, as the tensor cores take them.
template <typename T>
struct Pairs {
  using Pair = uint32_t;

  __device__ static Pair Make(float low, float high) {
    if constexpr (std::is_same_v<T, __half>) {
      return __half_as_ushort(__float2half_rn(low)) |
             uint32_t{__half_as_ushort(__float2half_rn(high))} << 16;
    } else {
      return __bfloat16_as_ushort(__float2bfloat16_rn(low)) |
             uint32_t{__bfloat16_as_ushort(__float2bfloat16_rn(high))} << 16;
    }
  }

  // The quarters of a 16 x 16 square: the left ones from top to bottom, then the right ones.
  template <bool kTransposed>
  __device__ static void Load(const T* square, int stride, Pair (&out)[4]) {
    const int lane = static_cast<int>(threadIdx.x % kWarp);
    LoadMatrices<kTransposed>(square + (lane % 16 * stride + lane / 16 * 8), out);
  }

  __device__ static void Multiply(float (&c)[4], const Pair (&a)[4], Pair b0, Pair b1) {
    Mma<T>(c, a, b0, b1);
  }
};

template <>
struct Pairs<float> {
  struct Pair {
    uint32_t big[2];
    uint32_t small[2];
  };

  __device__ static Pair Make(float low, float high) {
    const uint32_t first = ToTf32(low);
    const uint32_t second = ToTf32(high);
    return {{first, second},
            {ToTf32(low - __uint_as_float(first)), ToTf32(high - __uint_as_float(second))}};
  }

  template <bool kTransposed>
  __device__ static void Load(const float* square, int stride, Pair (&out)[4]) {
    const int line = static_cast<int>(threadIdx.x % kWarp / 4);
    const int place = static_cast<int>(threadIdx.x % 4) * 2;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* at = square + (i % 2 * 8 * stride + i / 2 * 8 +
                                  (kTransposed ? place * stride + line : line * stride + place));
      out[i] = Make(at[0], at[kTransposed ? stride : 1]);
    }
  }

  // A TF32 fragment has steps t and t + 4 where a pair has 2 t and 2 t + 1. Both sides agree, so
  // the sum is the same. It joins `c` outside the tensor cores, which truncate as they add.
  __device__ static void Multiply(float (&c)[4], const Pair (&a)[4], const Pair& b0,
                                  const Pair& b1) {
    float sum[4] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Pair& top = a[half == 0 ? 0 : 2];
      const Pair& bottom = a[half == 0 ? 1 : 3];
      const Pair& b = half == 0 ? b0 : b1;
      const uint32_t big[4] = {top.big[0], bottom.big[0], top.big[1], bottom.big[1]};
      const uint32_t small[4] = {top.small[0], bottom.small[0], top.small[1], bottom.small[1]};
      Mma<float>(sum, small, b.big[0], b.big[1]);
      Mma<float>(sum, big, b.small[0], b.small[1]);
      Mma<float>(sum, big, b.big[0], b.big[1]);
    }
#pragma unroll
    for (int e = 0; e < 4; ++e) c[e] += sum[e];
  }
};

// A matrix in global memory.
template <typename T>
struct Matrix {
  T* data;
  int64_t stride;
  int rows;
  int columns;
};

// A window of a Matrix in shared memory, with zeros past its ends.
template <typename T, int kRows, int kColumns>
class Tile {
 public:
  static constexpr int kStride = kColumns + 16 / sizeof(T);  // Rows start in different banks.
  static constexpr size_t kBytes = size_t{kRows} * kStride * sizeof(T);

  // Takes its memory from the front of `shared`.
  __device__ explicit Tile(std::byte*& shared) : data_(reinterpret_cast<T*>(shared)) {
    shared += kBytes;
  }

  // For the whole block, once no warp reads the tile any more. AwaitTiles ends it.
  __device__ void StartLoad(const Matrix<T>& from, int row, int column) {
    const T* origin = from.data + row * from.stride + column;
    const int rows = from.rows - row;
    columns_ = from.columns - column;
    constexpr int kRun = 16 / sizeof(T);
    if (reinterpret_cast<uintptr_t>(origin) % 16 != 0 || (from.stride | columns_) % kRun != 0) {
#pragma unroll 1
      for (int at = static_cast<int>(threadIdx.x); at < kRows * kColumns; at += kTileThreads) {
        const int i = at / kColumns;
        const int j = at % kColumns;
        data_[i * kStride + j] = i < rows && j < columns_ ? origin[i * from.stride + j] : T(0.0F);
      }
      return;
    }
    constexpr int kRuns = kColumns / kRun;
    const int j = static_cast<int>(threadIdx.x) % kRuns * kRun;
#pragma unroll
    for (int round = 0; round < kRows * kRuns / kTileThreads; ++round) {
      const int i = round * (kTileThreads / kRuns) + static_cast<int>(threadIdx.x) / kRuns;
      const bool inside = i < rows && j < columns_;
      StartCopy<16>(data_ + (i * kStride + j), inside ? origin + i * from.stride + j : origin,
                    inside);
    }
  }

  // c += (the warp's rows of this) b^T
  template <int kOtherRows>
  __device__ void TimesTransposed(const Tile<T, kOtherRows, kColumns>& b,
                                  Fragments<kOtherRows>& c) const {
#pragma unroll(sizeof(T) == 2 ? kColumns / 16 : 1)
    for (int k = 0; k < kColumns; k += 16) {
      if (k >= columns_) break;
      typename Pairs<T>::Pair left[4];
      Pairs<T>::template Load<false>(At(static_cast<int>(threadIdx.x / kWarp * 16), k), kStride,
                                     left);
#pragma unroll
      for (int n = 0; n < kOtherRows; n += 16) {
        typename Pairs<T>::Pair right[4];
        Pairs<T>::template Load<false>(b.At(n, k), kStride, right);
        Pairs<T>::Multiply(c.values[n / 8], left, right[0], right[2]);
        Pairs<T>::Multiply(c.values[n / 8 + 1], left, right[1], right[3]);
      }
    }
  }

  // c += a this, with `a` rounded to T.
  __device__ void MultiplyBy(const Fragments<kRows>& a, Fragments<kColumns>& c) const {
#pragma unroll
    for (int k = 0; k < kRows; k += 16) {
      const auto& first = a.values[k / 8];
      const auto& second = a.values[k / 8 + 1];
      const typename Pairs<T>::Pair left[4] = {
          Pairs<T>::Make(first[0], first[1]), Pairs<T>::Make(first[2], first[3]),
          Pairs<T>::Make(second[0], second[1]), Pairs<T>::Make(second[2], second[3])};
#pragma unroll
      for (int n = 0; n < kColumns; n += 16) {
        if (n >= columns_) break;
        typename Pairs<T>::Pair right[4];
        Pairs<T>::template Load<true>(At(k, n), kStride, right);
        Pairs<T>::Multiply(c.values[n / 8], left, right[0], right[1]);
        Pairs<T>::Multiply(c.values[n / 8 + 1], left, right[2], right[3]);
      }
    }
  }

  __device__ void MoveBy(int elements) { data_ += elements; }

  __device__ const T* At(int row, int column) const { return data_ + (row * kStride + column); }

 private:
  T* data_;
  int columns_ = 0;  // That the matrix has, from the window's first on.
};

__device__ inline void AwaitTiles() {
  WaitForCopies();
  __syncthreads();
}

// Two tiles that a walk passes through, twice over: the next step's load while this one's are read.
template <typename T, int kRows, int kColumns>
class PassingTiles {
 public:
  using One = Tile<T, kRows, kColumns>;
  static constexpr size_t kBytes = 4 * One::kBytes;

  __device__ explicit PassingTiles(std::byte*& shared) : first(shared), second(shared) {
    shared += 2 * One::kBytes;
  }

  // The other two.
  __device__ PassingTiles Next() const {
    PassingTiles next = *this;
    const int distance = (half == 0 ? 2 : -2) * kRows * One::kStride;
    next.first.MoveBy(distance);
    next.second.MoveBy(distance);
    next.half = 1 - half;
    return next;
  }

  One first;
  One second;
  int half = 0;
};

// Writes a block's result at (row, column), as far as the matrix goes.
template <typename T, int kColumns>
__device__ inline void StoreFragments(const Fragments<kColumns>& c, const Matrix<T>& to, int row,
                                      int column) {
  struct alignas(2 * sizeof(T)) Neighbours {
    T values[2];
  };
  c.ForEach([&](int f, int e) {
    const int i = row + FragmentRow(e);
    const int j = column + FragmentColumn(f, e);
    if (e % 2 != 0 || i >= to.rows || j >= to.columns) return;
    T* const at = to.data + i * to.stride + j;
    const Neighbours both{{static_cast<T>(c.values[f][e]), static_cast<T>(c.values[f][e | 1])}};
    if (j + 1 < to.columns && reinterpret_cast<uintptr_t>(at) % sizeof(both) == 0) {
      *reinterpret_cast<Neighbours*>(at) = both;
      return;
    }
    at[0] = both.values[0];
    if (j + 1 < to.columns) at[1] = both.values[1];
  });
}

}  // namespace lockstep::kernels::cuda
