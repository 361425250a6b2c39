// How kernels read and write arrays: eight elements at a time, as f32, whatever the dtype.
#pragma once

#include <array>
#include <cstring>

#include "core/error.h"
#include "kernels/cuda/launch.cuh"

namespace lockstep::kernels::cuda {

inline constexpr int kPack = 8;

struct Pack {
  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }

  float values[kPack];
};

// The pack whose element i is element(i).
template <typename Element>
__device__ inline Pack MakePack(const Element& element) {
  Pack pack;
#pragma unroll
  for (int i = 0; i < kPack; ++i) pack[i] = element(i);
  return pack;
}

__device__ inline Pack operator+(const Pack& a, const Pack& b) {
  return MakePack([&](int i) { return a[i] + b[i]; });
}

__device__ inline Pack operator*(const Pack& a, const Pack& b) {
  return MakePack([&](int i) { return a[i] * b[i]; });
}

// How many of a run's `length` elements the pack at `at` has.
__device__ inline int PackSize(int64_t at, int64_t length) {
  return length - at < kPack ? static_cast<int>(length - at) : kPack;
}

// A pack as it lies in memory. It has no padding, which a store would write too.
template <typename T>
struct alignas(sizeof(T) == 1 ? 8 : 16) Vector {
  using Words = std::conditional_t<sizeof(T) == 1, uint2, uint4>;

  __device__ static bool FitsAt(const T* address, int n) {
    static_assert(sizeof(Vector) == kPack * sizeof(T));
    return n == kPack && reinterpret_cast<uintptr_t>(address) % sizeof(Words) == 0;
  }

  T values[kPack];
};

// These move 16 bytes at a time where the address allows it. The result is the same either way.
template <typename T>
__device__ inline Vector<T> LoadVector(const T* from, int n) {
  if (Vector<T>::FitsAt(from, n)) return *reinterpret_cast<const Vector<T>*>(from);
  Vector<T> vector;
#pragma unroll
  for (int i = 0; i < kPack; ++i) vector.values[i] = i < n ? from[i] : T{};
  return vector;
}

template <typename T>
__device__ inline void StoreVector(const Vector<T>& vector, int n, T* to) {
  if (Vector<T>::FitsAt(to, n)) {
    using Words = Vector<T>::Words;
    Words words[sizeof(vector) / sizeof(Words)];
    memcpy(words, &vector, sizeof(vector));
#pragma unroll
    for (size_t i = 0; i < sizeof(vector) / sizeof(Words); ++i)
      StoreWhole(reinterpret_cast<Words*>(to) + i, words[i]);
    return;
  }
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    if (i < n) to[i] = vector.values[i];
  }
}

// Calls body(T()), where T is an unsigned integer of so many bytes.
template <typename Body>
__device__ inline void WithBits(int bytes, const Body& body) {
  if (bytes == 1) return body(uint8_t{});
  if (bytes == 2) return body(uint16_t{});
  bytes == 4 ? body(uint32_t{}) : body(uint64_t{});
}

// An Array without its shape. Every thread takes the same branch on its dtype, so one kernel serves
// all dtypes at no cost.
struct Data {
  Data() = default;
  explicit Data(const Array& array)
      : data(array.data), dtype(array.dtype), bytes(static_cast<int>(SizeOf(array.dtype))) {}

  __device__ explicit operator bool() const { return data != nullptr; }

  template <typename T>
  __device__ T* as() const {
    return static_cast<T*>(data);
  }

  // The rest are for floats. A pack is filled up with zeros.
  __device__ float Get(int64_t at) const {
    if (dtype == DType::kF32) return as<float>()[at];
    return Widen(as<uint16_t>()[at]);
  }

  __device__ void Set(int64_t at, float value) const {
    if (dtype == DType::kF32) {
      as<float>()[at] = value;
    } else {
      as<uint16_t>()[at] = Narrow(value);
    }
  }

  __device__ Pack Load(int64_t at, int n) const {
    if (dtype == DType::kF32) {
      const Vector<float> wide = LoadVector(as<float>() + at, n);
      return MakePack([&](int i) { return wide.values[i]; });
    }
    const Vector<uint16_t> bits = LoadVector(as<uint16_t>() + at, n);
    return MakePack([&](int i) { return Widen(bits.values[i]); });
  }

  __device__ void Store(const Pack& pack, int64_t at, int n) const {
    if (dtype == DType::kF32) {
      Vector<float> wide;
#pragma unroll
      for (int i = 0; i < kPack; ++i) wide.values[i] = pack[i];
      return StoreVector(wide, n, as<float>() + at);
    }
    Vector<uint16_t> bits;
#pragma unroll
    for (int i = 0; i < kPack; ++i) bits.values[i] = Narrow(pack[i]);
    StoreVector(bits, n, as<uint16_t>() + at);
  }

  // What storing the value and loading it again would give.
  __device__ float Rounded(float value) const {
    return dtype == DType::kF32 ? value : Widen(Narrow(value));
  }

  __device__ float Widen(uint16_t bits) const {
    return dtype == DType::kF16 ? __half2float(__ushort_as_half(bits))
                                : __uint_as_float(uint32_t{bits} << 16);
  }

  __device__ uint16_t Narrow(float value) const {
    return dtype == DType::kF16 ? __half_as_ushort(__float2half_rn(value))
                                : __bfloat16_as_ushort(__float2bfloat16_rn(value));
  }

  void* data = nullptr;
  DType dtype = DType::kF32;
  int bytes = 4;  // Of an element.
};

// Calls body(row, column, n) for each pack of each row.
template <typename Body>
void ForPacks(int64_t rows, int64_t columns, const Body& body) {
  const int64_t packs = CeilDiv(columns, kPack);
  ForEach(rows * packs, [=] __device__(int64_t i) {
    const int64_t row = rows == 1 ? 0 : i / packs;
    const int64_t column = (i - row * packs) * kPack;
    body(row, column, PackSize(column, columns));
  });
}

// Calls body(column, n) for this thread's packs of a row that its team shares.
template <typename Body>
__device__ inline void ForOwnPacks(const Team& team, int64_t columns, const Body& body) {
  for (int64_t at = int64_t{team.rank} * kPack; at < columns; at += int64_t{team.size} * kPack)
    body(at, PackSize(at, columns));
}

// N strided arrays that are walked together, as rows.
template <int N>
struct Strided {
  static constexpr int kMostAxes = 8;

  Strided(Extents shape, std::array<Layout, N> layouts) {
    MergeAxes(shape, layouts);
    Require(shape.size() <= kMostAxes, "a GPU takes at most ", kMostAxes,
            " axes that cannot be merged");
    outer = static_cast<int>(shape.size()) - 1;
    columns = shape.back();
    for (int axis = 0; axis < outer; ++axis) rows *= extents[axis] = shape[axis];
    for (int i = 0; i < N; ++i) {
      starts[i] = layouts[i].offset;
      steps[i] = layouts[i].strides.back();
      std::copy_n(layouts[i].strides.begin(), outer, strides[i]);
    }
  }

  __device__ std::array<int64_t, N> At(int64_t row, int64_t column) const {
    std::array<int64_t, N> offsets;
#pragma unroll
    for (int i = 0; i < N; ++i) offsets[i] = starts[i] + column * steps[i];
#pragma unroll
    for (int axis = kMostAxes - 2; axis >= 0; --axis) {
      if (axis >= outer) continue;
      const int64_t rest = axis == 0 ? 0 : row / extents[axis];
#pragma unroll
      for (int i = 0; i < N; ++i) offsets[i] += (row - rest * extents[axis]) * strides[i][axis];
      row = rest;
    }
    return offsets;
  }

  __device__ std::array<int64_t, N> At(int64_t element) const {
    const int64_t row = outer == 0 ? 0 : element / columns;
    return At(row, element - row * columns);
  }

  int outer;
  int64_t rows = 1;
  int64_t columns;
  int64_t starts[N];
  int64_t steps[N];  // Along a row.
  int64_t extents[kMostAxes - 1] = {};
  int64_t strides[N][kMostAxes - 1] = {};
};

}  // namespace lockstep::kernels::cuda
