// Copies and fills with zeros. Small ones that follow each other share a launch.
#include "kernels/cuda/tasks.cuh"

namespace lockstep::kernels::cuda {
namespace {

constexpr int64_t kSmall = 1 << 20;  // In bytes.

struct Rows {
  static constexpr int kUnitsOfBlock = 4 * kThreads;

  void Queue() {
    if (count * bytes == 0) return;
    const int64_t all = bytes | from_stride | to_stride | 8 | reinterpret_cast<intptr_t>(from) |
                        reinterpret_cast<intptr_t>(to);
    unit = static_cast<int>(all & -all);
    BatchOf<Rows>::Add(*this, CeilDiv(count * bytes / unit, kUnitsOfBlock));
  }

  __device__ void Run(int64_t block, int64_t blocks) const {
    const auto units = static_cast<int>(bytes) / unit;
    for (auto i = static_cast<int>(block * kThreads + threadIdx.x); i < count * units;
         i += static_cast<int>(blocks * kThreads)) {
      const int row = i / units;
      WithBits(unit, [&](auto zero) {
        using T = decltype(zero);
        reinterpret_cast<T*>(to + row * to_stride)[i % units] =
            from ? reinterpret_cast<const T*>(from + row * from_stride)[i % units] : zero;
      });
    }
  }

  bool MayRunBeside(const Rows& other) const {
    return !Read().Overlaps(other.Written()) && !Written().Overlaps(other.Read()) &&
           (!Written().Overlaps(other.Written()) || WritesColumnsAfter(other));
  }

  Bytes Read() const { return {from, (count - 1) * from_stride + bytes}; }
  Bytes Written() const { return {to, (count - 1) * to_stride + bytes}; }

  // As the parts of a concatenation do.
  bool WritesColumnsAfter(const Rows& other) const {
    return to_stride == other.to_stride && to >= other.to + other.bytes &&
           to + bytes <= other.to + to_stride;
  }

  const std::byte* from;  // Null for zeros.
  std::byte* to;
  int64_t count;
  int64_t bytes;  // Of a row.
  int64_t from_stride;
  int64_t to_stride;
  int unit;  // The bytes that a thread moves at once.
};

void Copy(const Extents& extents, const Array& in, const Layout& from, const Array& out,
          const Layout& to) {
  const Data x(in);
  const Data y(out);
  const Strided<2> loop(extents, {from, to});
  const bool has_rows = loop.steps[0] == 1 && loop.steps[1] == 1;
  if (loop.outer <= (has_rows ? 1 : 0) && loop.rows * loop.columns * x.bytes <= kSmall) {
    // Otherwise it is one column, whose rows have one element.
    return Rows{.from = in.as<std::byte>() + loop.starts[0] * x.bytes,
                .to = out.as<std::byte>() + loop.starts[1] * x.bytes,
                .count = has_rows ? loop.rows : loop.columns,
                .bytes = (has_rows ? loop.columns : 1) * x.bytes,
                .from_stride = (has_rows ? loop.strides[0][0] : loop.steps[0]) * x.bytes,
                .to_stride = (has_rows ? loop.strides[1][0] : loop.steps[1]) * x.bytes}
        .Queue();
  }
  ForPacks(loop.rows, loop.columns, [=] __device__(int64_t row, int64_t column, int n) {
    const auto at = loop.At(row, column);
    WithBits(x.bytes, [&](auto bits) {
      const auto* source = x.as<decltype(bits)>() + at[0];
      auto* target = y.as<decltype(bits)>() + at[1];
      if (loop.steps[0] == 1 && loop.steps[1] == 1)
        return StoreVector(LoadVector(source, n), n, target);
      for (int i = 0; i < n; ++i) target[i * loop.steps[1]] = source[i * loop.steps[0]];
    });
  });
}

}  // namespace

void FillZeros(const Array& out) {
  const int64_t bytes = out.size() * SizeOf(out.dtype);
  if (bytes <= kSmall) return Rows{.to = out.as<std::byte>(), .count = 1, .bytes = bytes}.Queue();
  const std::scoped_lock lock(GpuMutex());
  Check(cudaMemsetAsync(out.data, 0, bytes, CurrentStream()), "cudaMemsetAsync");
}

void Resize(const Array& in, const Array& out) {
  const Data x(in);
  const Data y(out);
  const int64_t in_rows = in.extents.end()[-2];
  const int64_t in_columns = in.columns();
  const int64_t rows = out.extents.end()[-2];
  const int64_t columns = out.columns();
  ForPacks(out.rows(), columns, [=] __device__(int64_t row, int64_t column, int n) {
    const bool inside = row % rows < in_rows && column < in_columns;
    const int64_t at = (row / rows * in_rows + row % rows) * in_columns + column;
    y.Store(inside ? x.Load(at, PackSize(column, in_columns)) : Pack{}, row * columns + column, n);
  });
}

void InstallCopies(Backend& backend) { backend.copy = Copy; }

}  // namespace lockstep::kernels::cuda
