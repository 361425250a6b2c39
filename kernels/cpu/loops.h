// Loops over strided arrays, and each thread's scratch memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "core/memory/buffer.h"
#include "core/threads.h"
#include "kernels/backend.h"

namespace lockstep::kernels::cpu {

// Elementwise kernels work on runs of at most this many elements, which fit the stack.
inline constexpr int64_t kRun = 1024;

// Calls body(offset, n) on consecutive runs that cover [0, size), on all threads. Each offset is
// a multiple of kRun.
template <typename Body>
void ParallelRuns(int64_t size, const Body& body) {
  ParallelFor(CeilDiv(size, kRun), kRun, [&](int64_t begin, int64_t end) {
    for (int64_t run = begin; run < end; ++run) body(run * kRun, std::min(kRun, size - run * kRun));
  });
}

// N arrays walked together, as rows. Axes that are contiguous in all of them are merged.
template <int N>
class StridedLoop {
 public:
  using Offsets = std::array<int64_t, N>;

  StridedLoop(Extents extents, std::array<Layout, N> layouts) {
    MergeAxes(extents, layouts);
    for (int i = 0; i < N; ++i) start_[i] = layouts[i].offset;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      Axis& next = axis + 1 < extents.size() ? outer_.emplace_back() : inner_;
      next.extent = extents[axis];
      for (int i = 0; i < N; ++i) next.strides[i] = layouts[i].strides[axis];
    }
    for (const Axis& axis : outer_) rows_ *= axis.extent;
  }

  int64_t rows() const { return rows_; }
  int64_t columns() const { return inner_.extent; }
  int64_t step(int array) const { return inner_.strides[array]; }

  Offsets At(int64_t row, int64_t column = 0) const {
    Offsets offsets = start_;
    for (size_t axis = outer_.size(); axis-- > 0;) {
      const int64_t index = axis == 0 ? row : row % outer_[axis].extent;
      if (axis != 0) row /= outer_[axis].extent;
      for (int i = 0; i < N; ++i) offsets[i] += index * outer_[axis].strides[i];
    }
    for (int i = 0; i < N; ++i) offsets[i] += column * step(i);
    return offsets;
  }

  // Calls body(offsets, n) on runs that cover every row, on all threads.
  template <typename Body>
  void ForEachRun(const Body& body) const {
    const int64_t runs = CeilDiv(columns(), kRun);
    ParallelFor(rows_ * runs, std::min(columns(), kRun), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin, row = begin / runs, run = begin % runs; i < end; ++i) {
        body(At(row, run * kRun), std::min(kRun, columns() - run * kRun));
        if (++run == runs) {
          run = 0;
          ++row;
        }
      }
    });
  }

 private:
  struct Axis {
    int64_t extent = 1;
    Offsets strides = {};
  };

  Offsets start_;
  std::vector<Axis> outer_;
  Axis inner_;
  int64_t rows_ = 1;
};

float* ThreadMemory(int64_t floats);

// For what a kernel's caller prepares for all of its tasks. Valid until this thread's next call.
float* SharedMemory(int64_t floats);

// Aligned float arrays of the given sizes, valid until this thread's next call.
template <typename... Sizes>
std::array<float*, sizeof...(Sizes)> Workspace(Sizes... sizes) {
  constexpr int64_t kLine = kBufferAlignment / sizeof(float);
  float* next = ThreadMemory((RoundUp(sizes, kLine) + ...));
  return {std::exchange(next, next + RoundUp(sizes, kLine))...};
}

// Calls body(T()), where T is an unsigned integer of the dtype's size.
template <typename Body>
void WithBitsOf(DType dtype, const Body& body) {
  switch (SizeOf(dtype)) {
    case 1:
      return body(uint8_t{});
    case 2:
      return body(uint16_t{});
    case 4:
      return body(uint32_t{});
    default:
      return body(uint64_t{});
  }
}

}  // namespace lockstep::kernels::cpu
