// Matrix multiplication.
//
// A task owns a rectangle of the result, one block of columns wide. For each slice of kDepth along
// the summed axis it packs its block of B, which stays in the second cache while the rows of A pass
// by. A is read where it lies if it is f32 and not transposed, and otherwise packed first, once for
// all threads. The tiles fetch what comes next as they run. kDepth alone affects the bits.
#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/gradient_sum-inl.h"
#include "kernels/cpu/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kDepth = 512;
constexpr int64_t kPanel = MatMulSizes::kPanel;
constexpr int64_t kBlockFloats = 64 << 10;  // Of packed B: half of a small second cache.
constexpr int64_t kPackedFloats = 2 << 20;  // Of packed A, unless kLeastRows need more.
constexpr int64_t kLeastRows = 264;

// Takes the finished row `row` of the result, from `column` on.
using Finish = absl::FunctionRef<void(int64_t row, int64_t column, int64_t n, const float* values)>;

// One product of a batch.
struct Problem {
  MatMulSizes s;
  const Array& a;
  const Array& b;
  const Array& bias;
  const Array& c;
  int64_t index;
  const Finish* finish;  // If it is null, `c` is f32, and the tiles write it themselves.
};

// Rows of A in f32. Element (i, k) is at data[i / kTileRows * tile + i % kTileRows * row + k *
// step].
struct Rows {
  const float* data;
  int64_t tile;
  int64_t row;
  int64_t step;
  int64_t first;
  int64_t count;
};

struct Rectangle {
  int64_t row;  // Among the Rows.
  int64_t rows;
  int64_t column;
  int64_t columns;
};

// What a tile fetches: the next tile's rows of A, and a little of two patches.
struct Ahead {
  HWY_INLINE void operator()(int64_t step) {
    for (int64_t k = step; a != nullptr && k < step + kTileSteps; k += 16) {
      HWY_UNROLL(8)
      for (int i = 0; i < kTileRows; ++i) __builtin_prefetch(a + k * a_step + i * a_line, 0, 2);
    }
    b.Advance();
    c.Advance();
  }

  const float* a;
  int64_t a_step;
  int64_t a_line;
  Prefetcher b;
  Prefetcher c;
};

Patch BlockOfB(const Problem& x, const Rectangle& r, int64_t k) {
  const MatMulSizes& s = x.s;
  const int64_t start = x.index * s.n * s.k;
  const int64_t depth = std::min(kDepth, s.k - k);
  if (s.b_in_panels) {
    const int64_t first = r.column / kPanel;
    return {&x.b, (first * s.k + k) * kPanel, s.k * kPanel,
            CeilDiv(r.column + r.columns, kPanel) - first, depth * kPanel};
  }
  if (s.transpose_b) return {&x.b, start + r.column * s.k + k, s.k, r.columns, depth};
  return {&x.b, start + k * s.n + r.column, s.n, depth, r.columns};
}

void PackB(const Patch& b, bool transposed, float* packed, int64_t panel) {
  if (!transposed) return PackPanels<kTileColumns>(b, packed, panel);
  for (int64_t j = 0; j < b.lines; j += kTileColumns, packed += panel) {
    PackTransposed(
        {b.array, b.offset + j * b.stride, b.stride, std::min(kTileColumns, b.lines - j), b.length},
        packed, kTileColumns);
  }
}

// `next` is the rectangle that this thread is likely to get next.
void MultiplyRectangle(const Problem& x, const Rows& a, const Rectangle& r, const Rectangle& next) {
  const MatMulSizes& s = x.s;
  const int64_t panels = CeilDiv(r.columns, kTileColumns);
  const int64_t panel = std::min(kDepth, s.k) * kTileColumns + 16;
  const bool one_slice = s.k <= kDepth;
  const int64_t own_rows = !x.finish ? 0 : (one_slice ? kTileRows : r.rows);
  const auto [packed, bias_scratch, own] =
      Workspace(panels * panel, r.columns, own_rows * r.columns);
  const float* const bias = x.bias ? Read(x.bias, r.column, r.columns, bias_scratch) : nullptr;
  Product p{.a_row = a.row,
            .a_step = a.step,
            .b_row = s.b_in_panels ? kPanel : kTileColumns,
            .c_row = x.finish ? r.columns : s.n};
  Ahead ahead{.a_step = a.step, .a_line = a.step == 1 ? a.row : 16};
  for (int64_t k = 0; k == 0 || k < s.k; k += kDepth) {
    const bool last = k + kDepth >= s.k;
    if (!s.b_in_panels) PackB(BlockOfB(x, r, k), s.transpose_b, packed, panel);
    p.depth = std::min(kDepth, s.k - k);
    p.addend_row = k == 0 ? 0 : p.c_row;
    const int64_t calls = CeilDiv(p.depth, kTileSteps) * panels;
    ahead.b = {last ? BlockOfB(x, next, 0) : BlockOfB(x, r, k + kDepth),
               calls * CeilDiv(r.rows, kTileRows)};
    for (int64_t i = 0; i < r.rows; i += kTileRows) {
      const int64_t rows = std::min<int64_t>(kTileRows, r.rows - i);
      const int64_t row = a.first + r.row + i;
      const int64_t offset = (x.index * s.m + row) * s.n + r.column;
      float* const out =
          x.finish ? own + (one_slice ? 0 : i * r.columns) : x.c.as<float>() + offset;
      p.a = a.data + (r.row + i) / kTileRows * a.tile + k * a.step;
      ahead.a = i + kTileRows < r.rows ? p.a + a.tile : nullptr;
      ahead.c = {{&x.c, offset, s.n, last || !x.finish ? rows : 0, r.columns}, calls / panels};
      for (int64_t j = 0; j < r.columns; j += kTileColumns) {
        const int64_t column = r.column + j;
        p.b = s.b_in_panels
                  ? x.b.as<float>() + (column / kPanel * s.k + k) * kPanel + column % kPanel
                  : packed + j / kTileColumns * panel;
        p.c = out + j;
        p.addend = k != 0 ? p.c : (bias ? bias + j : nullptr);
        MultiplyTile(p, rows, std::min(kTileColumns, r.columns - j), ahead);
        ahead.a = nullptr;
      }
      for (int64_t done = 0; x.finish && last && done < rows; ++done) {
        (*x.finish)(row + done, r.column, r.columns, out + done * r.columns);
      }
    }
  }
}

// Several tasks for each thread, so that one on a slower core does fewer. Each packs B anew, so
// they are kept tall.
void MultiplyRows(const Problem& x, const Rows& a) {
  constexpr int64_t kLeastWork = 1 << 18;
  constexpr int64_t kTall = 256;
  const MatMulSizes& s = x.s;
  const int64_t threads = ThreadCount();
  const int64_t wanted =
      std::clamp<int64_t>(a.count * s.n * s.k / kLeastWork, 1, threads == 1 ? 1 : 8 * threads);
  const int64_t widest =
      std::clamp<int64_t>(kBlockFloats / std::clamp<int64_t>(s.k, 1, kDepth) / 64 * 64, 64, 384);
  int64_t down = CeilDiv(a.count, 4 * kTall);
  int64_t across = CeilDiv(s.n, widest);
  if (down * across < wanted)
    down = std::clamp<int64_t>(a.count / kTall, 1, CeilDiv(wanted, across));
  across = std::max(across, std::min(CeilDiv(wanted, down), CeilDiv(s.n, 64)));
  if (down * across < 4 * threads && wanted >= threads) {
    while (down * across % threads != 0) ++down;
  }
  const int64_t tiles = CeilDiv(a.count, kTileRows);
  const int64_t panels = CeilDiv(s.n, kTileColumns);
  down = std::min(down, tiles);
  const auto rectangle = [&](int64_t task) -> Rectangle {
    if (task == down * across) return {};
    const int64_t i = task / across;
    const int64_t j = task % across;
    const int64_t row = tiles * i / down * kTileRows;
    const int64_t column = panels * j / across * kTileColumns;
    return {row, std::min(a.count, tiles * (i + 1) / down * kTileRows) - row, column,
            std::min(s.n, panels * (j + 1) / across * kTileColumns) - column};
  };
  ParallelTasks(down * across, [&](int64_t task) HWY_ATTR {
    MultiplyRectangle(x, a, rectangle(task), rectangle(task + 1));
  });
}

Rows PackA(const Problem& x, int64_t first, int64_t count) {
  const MatMulSizes& s = x.s;
  const int64_t start = x.index * s.m * s.k;
  const int64_t row = RoundUp(s.k, 32) + 16;  // An odd number of cache lines.
  float* const packed = SharedMemory(RoundUp(count, kTileRows) * row);
  if (!s.transpose_a) {
    ParallelFor(count, s.k, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t i = begin; i < end; ++i)
        CopyToFloats(x.a, start + (first + i) * s.k, s.k, packed + i * row);
    });
    return {packed, kTileRows * row, row, 1, first, count};
  }
  ParallelFor(CeilDiv(s.k, 8), 8 * count, [&](int64_t begin, int64_t end) HWY_ATTR {
    const int64_t k = 8 * begin;
    PackPanels<kTileRows>({&x.a, start + k * s.m + first, s.m, std::min(s.k, 8 * end) - k, count},
                          packed + k * kTileRows, kTileRows * row);
  });
  return {packed, kTileRows * row, 1, kTileRows, first, count};
}

void Multiply(const Problem& x) {
  const MatMulSizes& s = x.s;
  if (s.m * s.n == 0) return;
  if (x.a.dtype == DType::kF32 && !s.transpose_a) {
    return MultiplyRows(x,
                        {x.a.as<float>() + x.index * s.m * s.k, kTileRows * s.k, s.k, 1, 0, s.m});
  }
  const int64_t parts = CeilDiv(s.m, std::max(kLeastRows, kPackedFloats / (s.k + 1)));
  const int64_t each = RoundUp(CeilDiv(s.m, parts), kTileRows);
  for (int64_t first = 0; first < s.m; first += each)
    MultiplyRows(x, PackA(x, first, std::min(each, s.m - first)));
}

void MatMul(const MatMulSizes& s, const Array& a, const Array& b, const Array& bias,
            const Array& c) {
  const auto one = [&](int64_t index) HWY_ATTR {
    const auto write = [&](int64_t row, int64_t column, int64_t n, const float* values)
                           HWY_ATTR { Write(values, n, c, (index * s.m + row) * s.n + column); };
    const Finish narrow = write;
    Multiply({s, a, b, bias, c, index, c.dtype == DType::kF32 ? nullptr : &narrow});
  };
  if (s.batch >= ThreadCount()) return ParallelTasks(s.batch, one);
  for (int64_t index = 0; index < s.batch; ++index) one(index);
}

void AccumulateProduct(const MatMulSizes& s, const Array& a, const Array& b,
                       const Contribution& how, const GradientSum& into) {
  const Addition addition(how, into);
  const auto add = [&](int64_t row, int64_t column, int64_t n, const float* values)
                       HWY_ATTR { addition.Add(values, n, row * s.n + column); };
  const Finish finish = add;
  Multiply({s, a, b, {}, into.sum, 0, &finish});
}

void Install(Backend& backend) {
  backend.matmul = MatMul;
  backend.accumulate_product = AccumulateProduct;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(Install);
void InstallGemm(Backend& backend) { HWY_DYNAMIC_DISPATCH(Install)(backend); }
}  // namespace lockstep::kernels::cpu
#endif
