// Packed matrix multiplication.
//
// A task owns a rectangle of the result. For each slice of kDepth along the summed axis it packs
// its rows of A once, and B a block at a time. A tile's rows of A then stay in the first cache
// while the block of B streams from the second. kDepth is the only size that affects the bits.
#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kDepth = 256;
constexpr int64_t kBlockColumns = 192;
constexpr int64_t kTaskRows = 1056;
constexpr int64_t kTaskColumns = 1536;
constexpr int64_t kPackedRow = kDepth + 16;  // Keeps a tile's rows in different cache sets.
constexpr int64_t kPanelA = kTileRows * kPackedRow;
constexpr int64_t kPanelB = kDepth * kTileColumns;

// Part of an operand: `lines` runs of `length` elements, `stride` apart.
struct Patch {
  const Array& array;
  int64_t offset;
  int64_t stride;
  int64_t lines;
  int64_t length;
};

// Requests a patch from memory a little at a time, while the tiles before it are computed.
class Prefetcher {
 public:
  Prefetcher(const Patch& patch, int64_t calls)
      : line_(patch.array.as<char>() + patch.offset * SizeOf(patch.array.dtype)),
        stride_(patch.stride * SizeOf(patch.array.dtype)),
        bytes_(patch.length * SizeOf(patch.array.dtype)),
        lines_(patch.lines),
        each_call_(std::min<int64_t>(16, CeilDiv(lines_ * CeilDiv(bytes_, 64), calls))) {}

  HWY_INLINE void Advance() {
    for (int64_t i = 0; i < each_call_ && lines_ > 0; ++i) {
      __builtin_prefetch(line_ + at_, 0, 2);
      at_ += 64;
      if (at_ >= bytes_) {
        at_ = 0;
        line_ += stride_;
        --lines_;
      }
    }
  }

 private:
  const char* line_;
  int64_t stride_;
  int64_t bytes_;
  int64_t lines_;
  int64_t each_call_;
  int64_t at_ = 0;
};

// Panels of kTileRows rows: row by row, or if A is transposed, step by step.
void PackA(const Patch& a, bool transposed, float* packed) {
  if (!transposed) {
    for (int64_t i = 0; i < a.lines; ++i) {
      CopyToFloats(a.array, a.offset + i * a.stride, a.length, packed + i * kPackedRow);
    }
    return;
  }
  constexpr int64_t kSteps = 8;  // Together they fill whole cache lines of a panel.
  for (int64_t first = 0; first < a.lines; first += kSteps) {
    const int64_t steps = std::min(kSteps, a.lines - first);
    float scratch[kSteps][kTaskRows];
    const float* in[kSteps];
    for (int64_t k = 0; k < steps; ++k) {
      in[k] = Read(a.array, a.offset + (first + k) * a.stride, a.length, scratch[k]);
    }
    float* out = packed + first * kTileRows;
    int64_t i = 0;
    for (; i + kTileRows <= a.length; i += kTileRows, out += kPanelA) {
      for (int64_t k = 0; k < steps; ++k) {
        std::memcpy(out + k * kTileRows, in[k] + i, kTileRows * sizeof(float));
      }
    }
    for (int64_t k = 0; k < steps; ++k) std::copy(in[k] + i, in[k] + a.length, out + k * kTileRows);
  }
}

// Panels of kTileColumns columns, step by step.
void PackB(const Patch& b, bool transposed, float* packed) {
  if (transposed) {
    for (int64_t j = 0; j < b.lines; j += kTileColumns, packed += kPanelB) {
      PackTransposed(b.array, b.offset + j * b.stride, b.stride,
                     std::min(kTileColumns, b.lines - j), b.length, packed, kTileColumns);
    }
    return;
  }
  constexpr int64_t kSteps = 8;  // Panels share cache sets, so each gets several steps at a time.
  for (int64_t first = 0; first < b.lines; first += kSteps) {
    const int64_t steps = std::min(kSteps, b.lines - first);
    float scratch[kSteps][kBlockColumns];
    const float* in[kSteps];
    for (int64_t k = 0; k < steps; ++k) {
      in[k] = Read(b.array, b.offset + (first + k) * b.stride, b.length, scratch[k]);
    }
    ForBlocks(b.length, [&](auto block) HWY_ATTR {
      float* out = packed + block.at / kTileColumns * kPanelB + block.at % kTileColumns;
      for (int64_t k = 0; k < steps; ++k) {
        hn::Store(block.Load(in[k]), kD, out + (first + k) * kTileColumns);
      }
    });
  }
}

struct Task {
  const MatMulSizes& sizes;
  const Array& a;
  const Array& b;
  const Array& bias;
  const Array& c;
  int64_t batch;
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;

  int64_t Depth(int64_t k) const { return std::clamp<int64_t>(sizes.k - k, 0, kDepth); }

  Patch PatchA(int64_t k) const {
    const int64_t start = batch * sizes.m * sizes.k;
    if (sizes.transpose_a) return {a, start + k * sizes.m + row, sizes.m, Depth(k), rows};
    return {a, start + row * sizes.k + k, sizes.k, rows, Depth(k)};
  }

  Patch PatchB(int64_t k, int64_t j) const {
    const int64_t start = batch * sizes.n * sizes.k;
    const int64_t width = Depth(k) == 0 ? 0 : std::min(kBlockColumns, columns - j);
    if (sizes.transpose_b) return {b, start + (column + j) * sizes.k + k, sizes.k, width, Depth(k)};
    return {b, start + k * sizes.n + column + j, sizes.n, Depth(k), width};
  }

  void Run() const {
    const bool narrow = c.dtype != DType::kF32;
    const auto [packed_a, packed_b, bias_scratch, wide] =
        Workspace(CeilDiv(rows, kTileRows) * kPanelA, kDepth * kBlockColumns, columns,
                  narrow ? rows * columns : 0);
    const int64_t c_offset = (batch * sizes.m + row) * sizes.n + column;
    float* const out = Target(c, c_offset, wide);
    const float* const first_addend = bias ? Read(bias, column, columns, bias_scratch) : nullptr;
    Product p{.a_row = sizes.transpose_a ? 1 : kPackedRow,
              .a_step = sizes.transpose_a ? kTileRows : 1,
              .b_row = kTileColumns,
              .c_row = narrow ? columns : sizes.n};
    for (int64_t k = 0; k == 0 || k < sizes.k; k += kDepth) {
      PackA(PatchA(k), sizes.transpose_a, packed_a);
      p.depth = Depth(k);
      p.addend_row = k == 0 ? 0 : p.c_row;
      for (int64_t block = 0; block < columns; block += kBlockColumns) {
        PackB(PatchB(k, block), sizes.transpose_b, packed_b);
        const int64_t end = std::min(columns, block + kBlockColumns);
        Prefetcher next(end < columns ? PatchB(k, end) : PatchB(k + kDepth, 0),
                        CeilDiv(rows, kTileRows) * CeilDiv(end - block, kTileColumns));
        for (int64_t i = 0; i < rows; i += kTileRows) {
          p.a = packed_a + i / kTileRows * kPanelA;
          p.b = packed_b;
          for (int64_t j = block; j < end; j += kTileColumns, p.b += kPanelB) {
            p.c = out + i * p.c_row + j;
            p.addend = k != 0 ? p.c : (first_addend ? first_addend + j : nullptr);
            next.Advance();
            MultiplyTile(p, std::min<int64_t>(kTileRows, rows - i),
                         std::min(kTileColumns, end - j));
          }
        }
      }
    }
    for (int64_t i = 0; narrow && i < rows; ++i) {
      Write(out + i * columns, columns, c, c_offset + i * sizes.n);
    }
  }
};

struct TaskSize {
  int64_t rows;
  int64_t columns;
};

// The rectangle with which the busiest thread finishes first, counting tiles and packing.
TaskSize ChooseTaskSize(const MatMulSizes& s) {
  constexpr int64_t kPackingCost = 24;  // Of one row or column, in elements of the result.
  constexpr int64_t kLeastWork = 64 << 10;
  const int64_t threads = s.batch * s.m * s.n * s.k < kLeastWork ? 1 : ThreadCount();
  TaskSize best{};
  int64_t best_cost = INT64_MAX;
  for (int64_t down = 0; down < threads; ++down) {
    for (int64_t across = 0; across < threads; ++across) {
      const int64_t rows = RoundUp(CeilDiv(s.m, CeilDiv(s.m, kTaskRows) + down), kTileRows);
      const int64_t columns =
          RoundUp(CeilDiv(s.n, CeilDiv(s.n, kTaskColumns) + across), kTileColumns);
      const int64_t tasks = s.batch * CeilDiv(s.m, rows) * CeilDiv(s.n, columns);
      const int64_t cost =
          CeilDiv(tasks, threads) * (rows * columns + kPackingCost * (rows + columns));
      if (cost < best_cost) {
        best_cost = cost;
        best = {rows, columns};
      }
      if (tasks >= 2 * threads) break;
    }
  }
  return best;
}

void MatMul(const MatMulSizes& s, const Array& a, const Array& b, const Array& bias,
            const Array& c) {
  if (s.batch * s.m * s.n == 0) return;
  const TaskSize size = ChooseTaskSize(s);
  const int64_t down = CeilDiv(s.m, size.rows);
  const int64_t across = CeilDiv(s.n, size.columns);
  ParallelTasks(s.batch * down * across, [&](int64_t i) HWY_ATTR {
    const int64_t row = i % down * size.rows;
    const int64_t column = i / down % across * size.columns;
    Task{s,      a,
         b,      bias,
         c,      i / (down * across),
         row,    std::min(size.rows, s.m - row),
         column, std::min(size.columns, s.n - column)}
        .Run();
  });
}

void Install(Backend& backend) { backend.matmul = MatMul; }

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(Install);
void InstallGemm(Backend& backend) { HWY_DYNAMIC_DISPATCH(Install)(backend); }
}  // namespace lockstep::kernels::cpu
#endif
