// Matrix products in tiles of vector registers: f32 and bf16 by FMAs, and bf16 by AVX512-BF16.
#include <array>
#include <bit>
#include <utility>

#include "kernels/cpu/products/flush_subnormals.h"
#include "kernels/cpu/products/unit.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/products/vector_units.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;

// Each adds the product of two words to a sum.
struct Fma {
  static constexpr Packing kPacking = Packing::kChains;
  static HWY_INLINE V Add(V a, V b, V sum) { return hn::MulAdd(a, b, sum); }
};

#if HWY_TARGET == HWY_AVX3
// The instruction is two FMAs, of the high halves and then of the low ones. It is in assembly
// because a Highway target that has it would compile every kernel once more.
struct DotProduct {
  static constexpr Packing kPacking = Packing::kChainPairs;
  static HWY_INLINE V Add(V a, V b, V sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#endif

// Calls body(row, vector).
template <int kRows, int kVectors, typename Body>
HWY_INLINE void ForTile(const Body& body) {
  Unrolled<kRows * kVectors>([&](int at) HWY_ATTR { body(at / kVectors, at % kVectors); });
}

// The way of a tile along the summed axis.
template <typename Step, int kRows, int kVectors>
class OperandCursor {
 public:
  using Sums = V[kRows][kVectors];

  HWY_INLINE explicit OperandCursor(const Product& p)
      : upper_(p.a.data),
        lower_(p.a.data + 3 * p.a.row),
        b_(p.b.data),
        a_row_(p.a.row),
        a_step_(p.a.step),
        b_row_(p.b.width) {}

  // Takes one word, and begins new sums with it. Just before, retire(row, vector) gets to read
  // each old one, so its stores mingle with the products and cost almost nothing.
  template <typename Retire>
  HWY_INLINE void Begin(Sums& sums, const Retire& retire) {
    Take(sums, [&](int i, int j) HWY_ATTR {
      retire(i, j);
      return hn::Zero(kD);
    });
  }

  HWY_INLINE void Add(Sums& sums) {
    Take(sums, [&](int i, int j) HWY_ATTR { return sums[i][j]; });
  }

  // Requests the kFetchWords from `word` on.
  HWY_INLINE void Fetch(int64_t word, Ahead& ahead) const {
    const int64_t line = a_step_ == 1 ? a_row_ : 16;
    for (int64_t w = word; ahead.a != nullptr && w < word + kFetchWords; w += 16) {
      HWY_UNROLL(8)
      for (int i = 0; i < kVectorTileRows; ++i)
        __builtin_prefetch(ahead.a + w * a_step_ + i * line, 0, 2);
    }
    ahead.b.Advance();
    ahead.c.Advance();
  }

 private:
  template <typename Before>
  HWY_INLINE void Take(Sums& sums, const Before& before) {
    V row[kVectors];
    Unrolled<kVectors>([&](int j) HWY_ATTR { row[j] = hn::LoadU(kD, b_ + j * kLanes); });
    Unrolled<kRows>([&](int i) HWY_ATTR {
      const V a = Splat((i < 3 ? upper_ : lower_)[i % 3 * a_row_]);
      Unrolled<kVectors>([&](int j) HWY_ATTR { sums[i][j] = Step::Add(a, row[j], before(i, j)); });
    });
    upper_ += a_step_;
    lower_ += a_step_;
    b_ += b_row_;
  }

  // Two bases and one stride address six rows without spilling a register.
  const float* upper_;
  const float* lower_;
  const float* b_;
  const int64_t a_row_, a_step_, b_row_;
};

// A tile's worth of vectors that wait in the first cache. The compiler cannot see that loads find
// what was stored, or it would keep them in registers and spill the sums.
template <int kRows, int kVectors>
class Waiting {
 public:
  using Memory = float[kLanes * kRows * kVectors];

  HWY_INLINE explicit Waiting(Memory& memory) : to_(memory), from_(memory) {
    asm("" : "+r"(from_));
  }

  HWY_INLINE void Set(int i, int j, V v) const {
    hn::Store(v, kD, to_ + (i * kVectors + j) * kLanes);
  }
  HWY_INLINE V Get(int i, int j) const { return hn::Load(kD, from_ + (i * kVectors + j) * kLanes); }

 private:
  float* const to_;
  const float* from_;
};

// The sums of a tile's finished leaves, which wait for those that they join.
template <int kRows, int kVectors>
class LeafStack {
 public:
  using Sums = V[kRows][kVectors];

  // Makes `sums`, which are those of a leaf, those of the largest subtree that ends with it.
  HWY_INLINE void Join(Sums& sums) {
    for (int joins = std::countr_one(leaves_++); joins > 0; --joins) {
      const Waiting<kRows, kVectors> left(memory_[--height_]);
      ForTile<kRows, kVectors>([&](int i, int j)
                                   HWY_ATTR { sums[i][j] = left.Get(i, j) + sums[i][j]; });
    }
  }

  HWY_INLINE void Push(const Sums& sums) {
    const Waiting<kRows, kVectors> top(memory_[height_++]);
    ForTile<kRows, kVectors>([&](int i, int j) HWY_ATTR { top.Set(i, j, sums[i][j]); });
  }

 private:
  using Memory = Waiting<kRows, kVectors>::Memory;
  static constexpr int kHeight = std::countr_zero(unsigned{Leaves::kMost});

  HWY_ALIGN Memory memory_[kHeight];
  unsigned leaves_ = 0;
  int height_ = 0;
};

struct FloatTiles {
  static constexpr int kRowStep = 1;

  template <int kRows, int kVectors>
  static HWY_NOINLINE HWY_FLATTEN void Multiply(const Product& p, Ahead& ahead) {
    OperandCursor<Fma, kRows, kVectors> walk(p);
    V sums[kRows][kVectors];
    ForTile<kRows, kVectors>([&](int i, int j) HWY_ATTR { sums[i][j] = hn::Zero(kD); });
    if (p.resumes) {
      ForTile<kRows, kVectors>([&](int i, int j) HWY_ATTR {
        sums[i][j] = hn::LoadU(kD, p.c + i * p.c_row + j * kLanes);
      });
    }
    LeafStack<kRows, kVectors> stack;
    for (int64_t done = 0, leaf_end = p.leaf; done < p.depth; done += kFetchWords) {
      if (done == leaf_end) {
        leaf_end += p.leaf;
        stack.Join(sums);
        stack.Push(sums);
        ForTile<kRows, kVectors>([&](int i, int j) HWY_ATTR { sums[i][j] = hn::Zero(kD); });
      }
      walk.Fetch(done, ahead);
      HWY_UNROLL(4)
      for (int64_t left = std::min(kFetchWords, p.depth - done); left > 0; --left) walk.Add(sums);
    }
    stack.Join(sums);
    float* const c = p.c;
    const int64_t c_row = p.c_row;
    const float* const addend = p.adds ? c : p.bias;
    const int64_t addend_row = p.adds ? c_row : 0;
    const auto finish = [&](auto block, int i, V sum) HWY_ATTR {
      block.Store(addend ? sum + block.Load(addend + i * addend_row) : sum, c + i * c_row);
    };
    const size_t last = p.columns - (kVectors - 1) * kLanes;
    ForTile<kRows, kVectors>([&](int i, int j) HWY_ATTR {
      if (j + 1 < kVectors || last == kLanes) {
        finish(Block<true>{j * kLanes, kLanes}, i, sums[i][j]);
      } else {
        finish(Block<false>{j * kLanes, last}, i, sums[i][j]);
      }
    });
  }
};

// The registers hold one chain at a time, while the even chain and the total wait.
template <typename Step>
struct Bf16Tiles {
  static constexpr int kRowStep = 2;
  static constexpr int64_t kChain = WordsFor(Step::kPacking, kBf16Run) / 2;

  template <int kRows, int kVectors>
  static HWY_NOINLINE HWY_FLATTEN void Multiply(const Product& p, Ahead& ahead) {
    OperandCursor<Step, kRows, kVectors> walk(p);
    V sums[kRows][kVectors];
    HWY_ALIGN typename Waiting<kRows, kVectors>::Memory memory[2];
    const Waiting<kRows, kVectors> even(memory[0]);
    const Waiting<kRows, kVectors> total(memory[1]);
    const auto c = [c = p.c, row = p.c_row](int i, int j) { return c + i * row + j * kLanes; };
    const auto joined = [&](int i, int j)
                            HWY_ATTR { return total.Get(i, j) + (even.Get(i, j) + sums[i][j]); };
    const auto finish_chain = [&]() HWY_ATTR {
      HWY_UNROLL(3)
      for (int word = 1; word < kChain; ++word) walk.Add(sums);
    };
    // Each run begins by adding the last one. Before the first, that is -0, which changes nothing.
    ForTile<kRows, kVectors>([&, adds = p.adds](int i, int j) HWY_ATTR {
      total.Set(i, j, adds ? hn::LoadU(kD, c(i, j)) : hn::Zero(kD));
      even.Set(i, j, Splat(-0.0F));
      sums[i][j] = Splat(-0.0F);
    });
    const auto end_leaf = [&](LeafStack<kRows, kVectors>& stack) HWY_ATTR {
      ForTile<kRows, kVectors>([&](int i, int j) HWY_ATTR { sums[i][j] = joined(i, j); });
      stack.Join(sums);
    };
    LeafStack<kRows, kVectors> stack;
    for (int64_t done = 0, depth = p.depth, leaf_end = p.leaf; done < depth; done += 2 * kChain) {
      if (done % kFetchWords == 0) walk.Fetch(done, ahead);
      if (done == leaf_end) {
        leaf_end += p.leaf;
        end_leaf(stack);
        stack.Push(sums);
        walk.Begin(sums, [&](int i, int j) HWY_ATTR { total.Set(i, j, hn::Zero(kD)); });
      } else {
        walk.Begin(sums, [&](int i, int j) HWY_ATTR { total.Set(i, j, joined(i, j)); });
      }
      finish_chain();
      walk.Begin(sums, [&](int i, int j) HWY_ATTR { even.Set(i, j, sums[i][j]); });
      finish_chain();
    }
    end_leaf(stack);
    ForTile<kRows, kVectors>([&](int i, int j) HWY_ATTR { hn::StoreU(sums[i][j], kD, c(i, j)); });
  }
};

template <typename Tiles, size_t... kIndex>
constexpr auto TileTable(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{&Tiles::template Multiply<(kIndex / kTileVectors + 1) * Tiles::kRowStep,
                                              kIndex % kTileVectors + 1>...};
}

template <typename Tiles>
void MultiplyBlock(const Product& block, Ahead& ahead) {
  static constexpr auto kTiles = TileTable<Tiles>(
      std::make_index_sequence<size_t{kVectorTileRows} / Tiles::kRowStep * kTileVectors>());
  ForEachTile(block, kVectorTileRows, kTileColumns, [&](const Product& p) HWY_ATTR {
    kTiles[(p.rows - 1) / Tiles::kRowStep * kTileVectors + (p.columns - 1) / kLanes](p, ahead);
    ahead.a = nullptr;
  });
}

template <typename Step>
void MultiplyBf16(const Product& block, Ahead& ahead) {
  const FlushSubnormals flush;
  MultiplyBlock<Bf16Tiles<Step>>(block, ahead);
}

Unit VectorUnit(Packing packing, int64_t depth, decltype(Unit::multiply) multiply) {
  return {.packing = packing,
          .tile_rows = kVectorTileRows,
          .tile_columns = kTileColumns,
          .takes_any_step = true,
          .blocking = {.depth = depth, .words = 64 << 10, .least_rows = 256, .tasks = 8},
          .multiply = multiply,
          .joins_leaves = true};
}

Units UnitsOfTarget([[maybe_unused]] bool dot_products) {
  Units units{VectorUnit(Packing::kFloats, 512, MultiplyBlock<FloatTiles>),
              VectorUnit(Fma::kPacking, 768, MultiplyBf16<Fma>)};
#if HWY_TARGET == HWY_AVX3
  if (dot_products) units.bf16 = VectorUnit(DotProduct::kPacking, 1024, MultiplyBf16<DotProduct>);
#endif
  return units;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(UnitsOfTarget);
Units VectorUnits(bool dot_products) { return HWY_DYNAMIC_DISPATCH(UnitsOfTarget)(dot_products); }
}  // namespace lockstep::kernels::cpu
#endif
