// Matrix multiplication.
//
// A task owns a rectangle of the result, one block of columns wide. For each slice of the summed
// axis it packs its block of B, which stays in the second cache while the rows of A pass by. A is
// read where it lies if it is f32 and not transposed, and otherwise packed first, once for all
// threads. The unit fetches what comes next as it runs. An encoded B is decoded on its way into the
// block, a few lines at a time.
#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/products/gemm.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/codes-inl.h"
#include "kernels/cpu/gradient_sum-inl.h"
#include "kernels/cpu/products/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kPanel = MatMulSizes::kPanel;
constexpr int64_t kPackedWords = 2 << 20;  // Of packed A, unless kLeastRows need more.
constexpr int64_t kLeastRows = 264;

// Takes the finished row `row` of the result, from `column` on.
using Finish = absl::FunctionRef<void(int64_t row, int64_t column, int64_t n, const float* values)>;

// One product of a batch.
struct Problem {
  bool in_bf16() const { return unit.packing != Packing::kFloats; }
  int64_t WordsIn(int64_t elements) const { return WordsFor(unit.packing, elements); }

  // The elements in a slice. In bf16 the cut changes no bit, so the slices are made equal.
  int64_t Depth() const {
    const int64_t most = unit.blocking.depth;
    if (s.k <= most) return std::max<int64_t>(1, s.k);
    return in_bf16() ? RoundUp(CeilDiv(s.k, CeilDiv(s.k, most)), kBf16Run) : most;
  }

  MatMulSizes s;
  const Array& a;
  const Array& b;
  const Array& bias;
  const Array& c;
  int64_t index;
  const Finish* finish;              // If it is null, the f32 unit writes `c` itself.
  const Encoded* encoded = nullptr;  // If set, `b` has only the dtype to round its values to.
  const Unit& unit = CurrentUnits().For(a.dtype == b.dtype ? a.dtype : DType::kF32);
};

// Rows of A as the unit reads them. Each tile's rows begin `tile` words after the last one's.
struct Rows {
  Left words;
  int64_t tile;
  int64_t first;
  int64_t count;
};

struct Rectangle {
  int64_t row;  // Among the Rows.
  int64_t rows;
  int64_t column;
  int64_t columns;
};

Patch BlockOfB(const Problem& x, const Rectangle& r, int64_t k, int64_t depth) {
  const MatMulSizes& s = x.s;
  const int64_t start = x.index * s.n * s.k;
  depth = std::min(depth, s.k - k);
  if (s.b_in_panels) {
    return {&x.b, (r.column / kPanel * s.k + k) * kPanel, s.k * kPanel, CeilDiv(r.columns, kPanel),
            depth * kPanel};
  }
  if (s.transpose_b) return {&x.b, start + r.column * s.k + k, s.k, r.columns, depth};
  return {&x.b, start + k * s.n + r.column, s.n, depth, r.columns};
}

// The memory behind a block of B. `codes` is the encoded array as bytes.
Patch MemoryOf(const Problem& x, const Patch& b, const Array& codes) {
  if (!x.encoded) return b;
  const Coding& coding = x.encoded->coding;
  if (!coding.is_quantized()) return {&x.encoded->data, b.offset, b.stride, b.lines, b.length};
  const auto bytes = [&](int64_t values) { return values * coding.bits() / 8; };
  return {&codes, bytes(b.offset), bytes(b.stride), b.lines, bytes(b.length)};
}

// Up to `count` lines of a block of B. If it is encoded, they are decoded into `strip`.
Patch LinesOfB(const Problem& x, const Patch& b, int64_t first, int64_t count, const Array& strip) {
  const Patch part{b.array, b.offset + first * b.stride, b.stride, std::min(count, b.lines - first),
                   b.length};
  if (!x.encoded) return part;
  const int64_t stride = RoundUp(b.length, kBf16Run);
  for (int64_t i = 0; i < part.lines; ++i)
    DecodeRun(*x.encoded, part.offset + i * b.stride, b.length, strip, i * stride);
  return {&strip, 0, stride, part.lines, b.length};
}

int64_t StripSize(const Problem& x, int64_t columns) {
  if (!x.encoded) return 0;
  return x.s.transpose_b ? x.unit.tile_columns * RoundUp(x.Depth(), kBf16Run)
                         : kBf16Run * RoundUp(columns, kBf16Run);
}

Right PackB(const Problem& x, const Patch& b, const Array& strip, float* packed, int64_t panel) {
  if (x.s.b_in_panels) return {x.b.as<float>() + b.offset, kPanel, b.stride};
  const int64_t width = x.unit.tile_columns;
  if (x.s.transpose_b) {
    for (int64_t j = 0; j < b.lines; j += width) {
      PackTransposed({x.unit.packing, LinesOfB(x, b, j, width, strip), Lines::kAlong},
                     packed + j / width * panel, width);
    }
  } else {
    const int64_t step = x.encoded ? kBf16Run : b.lines;
    for (int64_t k = 0; k < b.lines; k += step) {
      const Words words(x.unit.packing, LinesOfB(x, b, k, step, strip), Lines::kAcross);
      PackPanels(words, 0, words.lines(), width, packed + x.WordsIn(k) * width, panel);
    }
  }
  return {packed, width, panel};
}

// `next` is the rectangle that this thread is likely to get next.
void MultiplyRectangle(const Problem& x, const Rows& a, const Rectangle& r, const Rectangle& next) {
  const MatMulSizes& s = x.s;
  const Unit& unit = x.unit;
  const int64_t depth = x.Depth();
  const int64_t panels = CeilDiv(r.columns, unit.tile_columns);
  const int64_t panel = x.WordsIn(depth) * unit.tile_columns + 16;
  const int64_t tiles = CeilDiv(r.rows, unit.tile_rows);
  const bool one_slice = s.k <= depth;
  const int64_t own_row = RoundUp(r.columns, kSquare);
  const int64_t own_tiles = !x.finish ? 0 : (one_slice ? 1 : tiles);
  const auto [packed, bias_scratch, own, decoded] = Workspace(
      panels * panel, r.columns, own_tiles * unit.tile_rows * own_row, StripSize(x, r.columns));
  const Array strip{decoded, x.b.dtype};
  const Array codes{x.encoded ? x.encoded->data.data : nullptr, DType::kBool};
  const float* const bias = x.bias ? Read(x.bias, r.column, r.columns, bias_scratch) : nullptr;
  Product p{.a = a.words,
            .columns = r.columns,
            .c_row = x.finish ? own_row : s.n,
            .bias = x.in_bf16() ? nullptr : bias};
  Ahead ahead;
  for (int64_t k = 0; k == 0 || k < s.k; k += depth) {
    const bool last = k + depth >= s.k;
    p.b = PackB(x, BlockOfB(x, r, k, depth), strip, packed, panel);
    p.depth = x.WordsIn(std::min(depth, s.k - k));
    p.adds = k != 0;
    const int64_t calls = CeilDiv(p.depth, kFetchWords);
    const Patch coming = BlockOfB(x, last ? next : r, last ? 0 : k + depth, depth);
    ahead.b = {MemoryOf(x, coming, codes), calls * panels * tiles};
    p.a.data = a.words.data + r.row / unit.tile_rows * a.tile + x.WordsIn(k) * a.words.step;
    for (int64_t i = 0; i < r.rows; i += unit.tile_rows, p.a.data += a.tile) {
      const int64_t row = a.first + r.row + i;
      const int64_t offset = (x.index * s.m + row) * s.n + r.column;
      p.rows = std::min(unit.tile_rows, r.rows - i);
      p.c = x.finish ? own + (one_slice ? 0 : i * own_row) : x.c.as<float>() + offset;
      ahead.a = i + p.rows < r.rows ? p.a.data + a.tile : nullptr;
      // The f32 unit writes `c` after the first tile, and `finish` only after the last.
      ahead.c = {{&x.c, offset, s.n, last || !x.finish ? p.rows : 0, r.columns},
                 x.finish ? calls * panels : calls};
      unit.multiply(p, ahead);
      for (int64_t done = 0; x.finish && last && done < p.rows; ++done) {
        if (bias && x.in_bf16()) AddRow(bias, r.columns, p.c + done * own_row);
        (*x.finish)(row + done, r.column, r.columns, p.c + done * own_row);
      }
    }
  }
}

// Each task packs B anew, so they are kept tall.
void MultiplyRows(const Problem& x, const Rows& a) {
  constexpr int64_t kLeastWork = 1 << 18;
  constexpr int64_t kMostRows = 1024;
  const MatMulSizes& s = x.s;
  const Blocking& blocking = x.unit.blocking;
  const int64_t threads = ThreadCount();
  const int64_t wanted = std::clamp<int64_t>(a.count * s.n * s.k / kLeastWork, 1,
                                             threads == 1 ? 1 : blocking.tasks * threads);
  const int64_t widest =
      std::clamp<int64_t>(blocking.words / x.WordsIn(x.Depth()) / 64 * 64, 64, 384);
  int64_t down = CeilDiv(a.count, kMostRows);
  int64_t across = CeilDiv(s.n, widest);
  if (down * across < wanted)
    down = std::clamp<int64_t>(a.count / blocking.least_rows, 1, CeilDiv(wanted, across));
  across = std::max(across, std::min(CeilDiv(wanted, down), CeilDiv(s.n, 64)));
  if (down * across < 4 * threads && wanted >= threads) {
    while (down * across % threads != 0) ++down;
  }
  const int64_t height = x.unit.tile_rows;
  const int64_t width = s.b_in_panels ? kPanel : x.unit.tile_columns;
  const int64_t tiles = CeilDiv(a.count, height);
  const int64_t panels = CeilDiv(s.n, width);
  down = std::min(down, tiles);
  const auto rectangle = [&](int64_t task) -> Rectangle {
    if (task == down * across) return {};
    const int64_t i = task / across;
    const int64_t j = task % across;
    const int64_t row = tiles * i / down * height;
    const int64_t column = panels * j / across * width;
    return {row, std::min(a.count, tiles * (i + 1) / down * height) - row, column,
            std::min(s.n, panels * (j + 1) / across * width) - column};
  };
  ParallelTasks(down * across, [&](int64_t task) HWY_ATTR {
    MultiplyRectangle(x, a, rectangle(task), rectangle(task + 1));
  });
}

Rows PackA(const Problem& x, int64_t first, int64_t count) {
  const MatMulSizes& s = x.s;
  const Unit& unit = x.unit;
  const int64_t start = x.index * s.m * s.k;
  const int64_t row = RoundUp(x.WordsIn(s.k), 32) + 16;  // An odd number of cache lines.
  const int64_t tile = unit.tile_rows * row;
  float* const packed = SharedMemory(CeilDiv(count, unit.tile_rows) * tile);
  const auto words = [&](int64_t begin, int64_t end) -> Words {
    const int64_t i = first + begin;
    if (s.transpose_a)
      return {unit.packing, {&x.a, start + i, s.m, s.k, end - begin}, Lines::kAcross};
    return {unit.packing, {&x.a, start + i * s.k, s.k, end - begin, s.k}, Lines::kAlong};
  };
  if (!s.transpose_a) {
    const bool is_there = s.repeats_a && count == s.m;
    ParallelFor(is_there ? 0 : count, s.k, [&](int64_t begin, int64_t end) HWY_ATTR {
      PackLines(words(begin, end), packed + begin * row, row);
    });
  } else if (unit.takes_any_step) {
    const Words all = words(0, count);
    ParallelFor(CeilDiv(all.lines(), 8), 8 * count, [&](int64_t begin, int64_t end) HWY_ATTR {
      PackPanels(all, 8 * begin, std::min(all.lines(), 8 * end),
                 std::integral_constant<int64_t, kVectorTileRows>(), packed, tile);
    });
    return {{packed, 1, kVectorTileRows}, tile, first, count};
  } else {
    ParallelTasks(CeilDiv(count, kTransposedPiece), [&](int64_t piece) HWY_ATTR {
      const int64_t i = piece * kTransposedPiece;
      PackTransposed(words(i, std::min(count, i + kTransposedPiece)), packed + i * row, row);
    });
  }
  return {{packed, row, 1}, tile, first, count};
}

void Multiply(const Problem& x) {
  const MatMulSizes& s = x.s;
  const int64_t height = x.unit.tile_rows;
  if (s.m * s.n == 0) return;
  if (x.a.dtype == DType::kF32 && !s.transpose_a)
    return MultiplyRows(x, {{x.a.as<float>() + x.index * s.m * s.k, s.k, 1}, height * s.k, 0, s.m});
  const int64_t parts = CeilDiv(s.m, std::max(kLeastRows, kPackedWords / (x.WordsIn(s.k) + 1)));
  const int64_t each = RoundUp(CeilDiv(s.m, parts), height);
  for (int64_t first = 0; first < s.m; first += each)
    MultiplyRows(x, PackA(x, first, std::min(each, s.m - first)));
}

void MultiplyInto(const MatMulSizes& s, const Array& a, const Array& b, const Encoded* encoded,
                  const Array& bias, const Array& c, int64_t index) {
  const auto write = [&](int64_t row, int64_t column, int64_t n, const float* values)
                         HWY_ATTR { Write(values, n, c, (index * s.m + row) * s.n + column); };
  const Finish finish = write;
  const bool direct = c.dtype == DType::kF32 && a.dtype != DType::kBF16;
  Multiply({s, a, b, bias, c, index, direct ? nullptr : &finish, encoded});
}

void MatMul(const MatMulSizes& s, const Array& a, const Array& b, const Array& bias,
            const Array& c) {
  const auto one = [&](int64_t index) HWY_ATTR { MultiplyInto(s, a, b, nullptr, bias, c, index); };
  if (s.batch >= ThreadCount()) return ParallelTasks(s.batch, one);
  for (int64_t index = 0; index < s.batch; ++index) one(index);
}

void Decode(const Encoded& x, const Array& y) {
  ParallelRuns(x.coding.size,
               [&](int64_t offset, int64_t n) HWY_ATTR { DecodeRun(x, offset, n, y, offset); });
}

void EncodedMatMul(const MatMulSizes& s, const Array& a, const Encoded& b, const Array& bias,
                   const Array& c) {
  // Packing for the f32 unit widens any float.
  if (!b.coding.is_quantized() && a.dtype == DType::kF32) return MatMul(s, a, b.data, bias, c);
  MultiplyInto(s, a, {nullptr, a.dtype}, &b, bias, c, 0);
}

void AccumulateProduct(const MatMulSizes& s, const Array& a, const Array& b,
                       const Contribution& how, const SummedGradient& into) {
  const Addition addition(how, into);
  const auto add = [&](int64_t row, int64_t column, int64_t n, const float* values)
                       HWY_ATTR { addition.Add(values, n, row * s.n + column); };
  const Finish finish = add;
  Multiply({s, a, b, {}, into.sum, 0, &finish});
}

void Install(Backend& backend) {
  backend.matmul = MatMul;
  backend.decode = Decode;
  backend.encoded_matmul = EncodedMatMul;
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
