// Matrix multiplication.
//
// A task owns a rectangle of the result, one block of columns wide. For each slice of the summed
// axis (pieces.h) it packs its block of B, which stays in the second cache while the rows of A pass
// by. A is read where it lies if it is f32 and not transposed, and otherwise packed first, once for
// all threads. The unit fetches what comes next as it runs. An encoded B is decoded on its way into
// the block, a few lines at a time.
#include <optional>

#include "kernels/cpu/install.h"
#include "kernels/cpu/products/flush_subnormals.h"
#include "kernels/cpu/products/pieces.h"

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

  MatMulSizes s;
  const Array& a;
  const Array& b;
  const Array& bias;
  const Array& c;
  int64_t index;
  const Finish* finish;              // If it is null, the f32 unit writes `c` itself.
  const Encoded* encoded = nullptr;  // If set, `b` has only the dtype to round its values to.
  const Unit& unit = CurrentUnits().For(a.dtype == b.dtype ? a.dtype : DType::kF32);
  const Pieces pieces{s, unit};

  // Short rows of whole vectors are as good as packed ones.
  const bool b_in_place = s.b_in_panels || (!encoded && b.dtype == DType::kF32 && !s.transpose_b &&
                                            s.n <= 2 * kPanel && s.n % kLanes == 0);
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

Patch BlockOfB(const Problem& x, const Rectangle& r, const Piece& piece, int section) {
  const MatMulSizes& s = x.s;
  const int64_t start = x.index * s.n * s.k;
  const int64_t k = piece.k + section * x.pieces.section;
  const int64_t depth = piece.length;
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
  return x.s.transpose_b ? x.unit.tile_columns * RoundUp(x.pieces.longest, kBf16Run)
                         : kBf16Run * RoundUp(columns, kBf16Run);
}

Right PackB(const Problem& x, const Patch& b, const Array& strip, float* packed, int64_t panel) {
  if (x.s.b_in_panels) return {x.b.as<float>() + b.offset, kPanel, b.stride};
  if (x.b_in_place) return {x.b.as<float>() + b.offset, x.s.n};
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

// The stack of sums for a rectangle. The lowest is `c` itself, unless the problem has a `finish`.
// Those that outlast a slice have all rows of the rectangle, and the others one tile's.
class SumStack {
 public:
  struct Tile {
    float* data;
    int64_t row;
  };

  SumStack(const Problem& x, const Rectangle& r) : x_(x), row_(RoundUp(r.columns, kSquare)) {
    for (int level = x.finish ? 0 : 1; level < x.pieces.levels; ++level) {
      const int64_t height = x.unit.tile_rows;
      starts_[level] = size_;
      size_ += (level < x.pieces.lasting ? RoundUp(r.rows, height) : height) * row_;
    }
  }

  int64_t size() const { return size_; }

  // The tile at the rectangle's row i, which is at `offset` in `c`.
  Tile At(float* memory, int level, int64_t i, int64_t offset) const {
    if (level == 0 && !x_.finish) return {x_.c.as<float>() + offset, x_.s.n};
    return {memory + starts_[level] + (level < x_.pieces.lasting ? i * row_ : 0), row_};
  }

 private:
  const Problem& x_;
  const int64_t row_;
  int64_t size_ = 0;
  std::array<int64_t, Leaves::kMost> starts_ = {};
};

// Not inlined, since it may run under FlushSubnormals.
HWY_NOINLINE void AddTile(SumStack::Tile term, int64_t rows, int64_t columns, SumStack::Tile sum) {
  for (int64_t i = 0; i < rows; ++i)
    AddRow(term.data + i * term.row, columns, sum.data + i * sum.row);
}

// A piece with its part of B, and what is fetched while it is multiplied.
struct PackedPiece {
  const Piece* piece;
  Right b;
  int64_t words;      // Of one leaf in one section.
  int64_t fetches;    // How often the unit advances `ahead` in one tile.
  const Piece* twin;  // Of the next slice, or null.
  int fetched = 0;    // The twin's sections.
  Ahead ahead;
};

// `next` is the rectangle that this thread is likely to get next.
void MultiplyRectangle(const Problem& x, const Rows& a, const Rectangle& r, const Rectangle& next) {
  const MatMulSizes& s = x.s;
  const Unit& unit = x.unit;
  const auto& pieces = x.pieces.all;
  const int64_t panels = CeilDiv(r.columns, unit.tile_columns);
  const int64_t panel = x.pieces.slice_words * unit.tile_columns + 16;
  const int64_t tiles = CeilDiv(r.rows, unit.tile_rows);
  const SumStack sums(x, r);
  const auto [packed, bias_scratch, own, decoded] =
      Workspace(panels * panel, r.columns, sums.size(), StripSize(x, r.columns));
  const Array strip{decoded, x.b.dtype};
  const Array codes{x.encoded ? x.encoded->data.data : nullptr, DType::kBool};
  const float* const bias = x.bias ? Read(x.bias, r.column, r.columns, bias_scratch) : nullptr;
  const bool bias_is_last = x.in_bf16() || (s.leaves.count > 0 && pieces.size() > 1);
  Product p{.a = a.words, .columns = r.columns, .bias = bias_is_last ? nullptr : bias};
  absl::InlinedVector<PackedPiece, Leaves::kMost> slice;
  for (size_t first = 0, end = 0; first < pieces.size(); first = end) {
    end = x.pieces.SliceEnd(first);
    const bool last = end == pieces.size();
    const size_t coming = last ? 0 : end;
    const size_t coming_end = x.pieces.SliceEnd(coming);
    slice.clear();
    for (size_t i = first; i < end; ++i) {
      const Piece& piece = pieces[i];
      PackedPiece& one = slice.emplace_back();
      one.piece = &piece;
      for (int section = piece.tree.sections; section-- > 0;) {
        float* const to = packed + (piece.at + section * piece.tree.b_section) * unit.tile_columns;
        one.b = PackB(x, BlockOfB(x, r, piece, section), strip, to, panel);
      }
      one.words = x.WordsIn(piece.length) / piece.tree.leaves;
      one.fetches = CeilDiv(one.words * piece.tree.leaves * piece.tree.sections, kFetchWords);
      one.twin = coming + i - first < coming_end ? &pieces[coming + i - first] : nullptr;
    }
    // The f32 unit writes `c` after the first tile, and `finish` only after the last.
    const Piece& ending = pieces[end - 1];
    const bool writes_c =
        last || (!x.finish && (pieces[first].level == 0 || ending.level == ending.joins));
    PackedPiece& fetches_c = x.finish || pieces[first].level != 0 ? slice.back() : slice.front();
    const int64_t calls = fetches_c.fetches * (x.finish ? panels : 1);
    const float* rows_of_a = a.words.data + r.row / unit.tile_rows * a.tile;
    for (int64_t i = 0; i < r.rows; i += unit.tile_rows, rows_of_a += a.tile) {
      const int64_t row = a.first + r.row + i;
      const int64_t offset = (x.index * s.m + row) * s.n + r.column;
      p.rows = std::min(unit.tile_rows, r.rows - i);
      if (writes_c) fetches_c.ahead.c = {{&x.c, offset, s.n, p.rows, r.columns}, calls};
      for (PackedPiece& one : slice) {
        int level = one.piece->level;
        SumStack::Tile top = sums.At(own, level, i, offset);
        p.a.data = rows_of_a + one.piece->word * a.words.step;
        p.b = one.b;
        p.depth = one.words;
        p.c = top.data;
        p.c_row = top.row;
        p.adds = one.piece->adds;
        p.tree = one.piece->tree;
        if (x.b_in_place) p.tree.b_section = p.tree.a_section;
        if (one.twin && one.fetched < one.twin->tree.sections && one.ahead.b.done()) {
          one.ahead.b = {MemoryOf(x, BlockOfB(x, last ? next : r, *one.twin, one.fetched++), codes),
                         one.fetches * panels * (tiles / one.twin->tree.sections)};
        }
        one.ahead.a = i + p.rows < r.rows ? p.a.data + a.tile : nullptr;
        unit.multiply(p, one.ahead);
        for (int join = 0; join < one.piece->joins; ++join) {
          const SumStack::Tile below = sums.At(own, --level, i, offset);
          std::optional<FlushSubnormals> flush;
          if (x.in_bf16()) flush.emplace();
          AddTile(top, p.rows, r.columns, below);
          top = below;
        }
      }
      const SumStack::Tile total = sums.At(own, 0, i, offset);
      for (int64_t j = 0; last && j < p.rows; ++j) {
        if (bias && bias_is_last) AddRow(bias, r.columns, total.data + j * total.row);
        if (x.finish) (*x.finish)(row + j, r.column, r.columns, total.data + j * total.row);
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
      std::clamp<int64_t>(blocking.words / x.pieces.slice_words / 64 * 64, 64, 384);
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
  const int64_t row = RoundUp(x.pieces.row_words, 32) + 16;  // An odd number of cache lines.
  const int64_t tile = unit.tile_rows * row;
  float* const packed = SharedMemory(CeilDiv(count, unit.tile_rows) * tile);
  const auto words = [&](int64_t begin, int64_t end) -> Words {
    return {unit.packing, {&x.a, start + first + begin, s.m, s.k, end - begin}, Lines::kAcross};
  };
  if (!s.transpose_a) {
    const bool is_there = s.repeats_a && count == s.m;
    ParallelFor(is_there ? 0 : count, s.k, [&](int64_t begin, int64_t end) HWY_ATTR {
      for (const Piece& span : x.pieces.spans) {
        const Patch lines{&x.a, start + (first + begin) * s.k + span.k, s.k, end - begin,
                          span.length};
        PackLines({unit.packing, lines, Lines::kAlong}, packed + begin * row + span.word, row);
      }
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
  const int64_t parts = CeilDiv(s.m, std::max(kLeastRows, kPackedWords / (x.pieces.row_words + 1)));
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
