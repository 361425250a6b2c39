// Matrix products in tiles of vector registers: f32 and bf16 by FMAs, and bf16 by AVX512-BF16.
#include <array>
#include <utility>

#include "kernels/cpu/products/flush_subnormals.h"
#include "kernels/cpu/products/unit.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/products/vector_units.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/products/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;

// A step adds the product of two words to a sum.
struct Fma {
  static constexpr Packing kPacking = Packing::kChains;
  static HWY_INLINE V Add(V a, V b, V sum) { return hn::MulAdd(a, b, sum); }
};

struct FloatTiles {
  static constexpr int kRowStep = 1;

  template <int kRows, int kVectors>
  static HWY_NOINLINE HWY_FLATTEN void Multiply(const Product& p, Ahead& ahead) {
    using Stack = WaitingSums<kRows, kVectors>;
    OperandCursor<Fma, kRows, kVectors> walk(p);
    V sums[kRows][kVectors];
    ForTile<kRows, kVectors>([&](int i, int j) HWY_ATTR { sums[i][j] = hn::Zero(kD); });
    if (p.resumes) {
      ForTile<kRows, kVectors>([&](int i, int j) HWY_ATTR {
        sums[i][j] = hn::LoadU(kD, p.c + i * p.c_row + j * kLanes);
      });
    }
    HWY_ALIGN typename Stack::Memory memory[Stack::kMost];
    Stack stack(memory);
    int joins = 0;
    TreePlace place;
    // Each part but the first has its first word taken as the part before retires.
    for (int64_t done = 0;; done = 1) {
      for (; done < p.depth; done += kFetchWords) {
        walk.Fetch(p, ahead);
        HWY_UNROLL(4)
        for (int64_t left = std::min(kFetchWords, p.depth - done); left > 0; --left) walk.Add(sums);
      }
      joins = (place.section > 0) + place.Joins(p.tree);
      if (!place.Advance(p.tree)) break;
      walk.Seek(p, place.leaf, place.section);
      stack.template Retire<Stack::kMost - 1>(joins, walk, sums,
                                              [](int, int, V sum) HWY_ATTR { return sum; });
    }
    stack.Join(joins, sums);
    float* const c = p.c;
    const int64_t c_row = p.c_row;
    const bool adds = p.adds || p.tree.joins_c;
    const float* const addend = adds ? c : p.bias;
    const int64_t addend_row = adds ? c_row : 0;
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

// The registers hold one chain at a time, while the even chain and the total wait. A lambda here
// that kept a reference to `sums` across KeepLoadsBelow would force them into memory.
template <typename Step, int kRows, int kVectors>
HWY_INLINE void MultiplyBf16Tile(const Product& p, Ahead& ahead) {
  constexpr int64_t kChain = WordsFor(Step::kPacking, kBf16Run) / 2;
  using Stack = WaitingSums<kRows, kVectors>;
  using Tile = Waiting<kRows, kVectors>;
  OperandCursor<Step, kRows, kVectors> walk(p);
  V sums[kRows][kVectors];
  HWY_ALIGN typename Stack::Memory memory[Stack::kMost];
  HWY_ALIGN typename Stack::Memory of_even;
  HWY_ALIGN static constexpr typename Stack::Memory kZeros = {};
  Stack stack(memory);
  const Tile even(of_even);
  const auto on_c = [&](const auto& body) HWY_ATTR {
    KeepLoadsBelow();
    ForTile<kRows, kVectors>([&, c = p.c, row = p.c_row](int i, int j)
                                 HWY_ATTR { body(i, j, c + i * row + j * kLanes); });
  };
  const auto finish_chain = [&]() HWY_ATTR {
    HWY_UNROLL(3)
    for (int word = 1; word < kChain; ++word) walk.Add(sums);
  };
  // A leaf's total is just above the stack, once it has one.
  const float* total = kZeros;
  const auto with_run = [&](int i, int j, V odd) HWY_ATTR {
    return hn::Load(kD, total + (i * kVectors + j) * kLanes) + (even.Get(i, j) + odd);
  };
  if (p.adds) {
    const Tile above(stack.Above());
    on_c([&](int i, int j, float* c) HWY_ATTR { above.Set(i, j, hn::LoadU(kD, c)); });
    total = stack.Above();
  }
  if (p.depth == 0) {
    return on_c([&](int i, int j, float* c) HWY_ATTR {
      hn::StoreU(hn::Load(kD, total + (i * kVectors + j) * kLanes), kD, c);
    });
  }
  TreePlace place;
  int joins = 0;
  walk.Begin(sums, [](int, int) {});
  for (int64_t done = 0;;) {
    for (const int64_t end = done + p.depth;;) {
      if (done % kFetchWords == 0) walk.Fetch(p, ahead);
      finish_chain();
      walk.Begin(sums, [&](int i, int j) HWY_ATTR { even.Set(i, j, sums[i][j]); });
      finish_chain();
      done += 2 * kChain;
      if (done == end) break;
      stack.template Retire<0>(0, walk, sums, with_run);
      total = stack.Pop();
    }
    joins = place.Joins(p.tree);
    if (!place.Advance(p.tree)) break;
    walk.Seek(p, place.leaf, place.section);
    stack.template Retire<Stack::kMost - 2>(joins, walk, sums, with_run);
    total = place.section == 0 ? kZeros : stack.Pop();
  }
  KeepLoadsBelow();
  ForTile<kRows, kVectors>([&](int i, int j) HWY_ATTR { sums[i][j] = with_run(i, j, sums[i][j]); });
  stack.Join(joins, sums);
  if (p.tree.joins_c)
    on_c([&](int i, int j, float* c) HWY_ATTR { sums[i][j] = hn::LoadU(kD, c) + sums[i][j]; });
  on_c([&](int i, int j, float* c) HWY_ATTR { hn::StoreU(sums[i][j], kD, c); });
}

struct FmaBf16Tiles {
  static constexpr int kRowStep = 2;

  template <int kRows, int kVectors>
  static HWY_NOINLINE HWY_FLATTEN void Multiply(const Product& p, Ahead& ahead) {
    MultiplyBf16Tile<Fma, kRows, kVectors>(p, ahead);
  }
};

#if HWY_TARGET == HWY_AVX3
// Only these functions have the instruction, since a Highway target with it would compile every
// kernel once more. With inline assembly in its place, GCC spills the sums.
struct DotProductTiles {
  static constexpr int kRowStep = 2;
  static constexpr Packing kPacking = Packing::kChainPairs;

  // Two FMAs, of the high halves and then of the low ones.
  [[gnu::target(HWY_TARGET_STR ",avx512bf16")]] static V Add(V a, V b, V sum) {
    return V{_mm512_dpbf16_ps(sum.raw, reinterpret_cast<__m512bh>(a.raw),
                              reinterpret_cast<__m512bh>(b.raw))};
  }

  template <int kRows, int kVectors>
  [[gnu::target(HWY_TARGET_STR ",avx512bf16")]] static HWY_NOINLINE HWY_FLATTEN void Multiply(
      const Product& p, Ahead& ahead) {
    MultiplyBf16Tile<DotProductTiles, kRows, kVectors>(p, ahead);
  }
};
#endif

template <typename Tiles, size_t... kIndex>
constexpr auto TileTable(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{&Tiles::template Multiply<(kIndex / kTileVectors + 1) * Tiles::kRowStep,
                                              kIndex % kTileVectors + 1>...};
}

template <typename Tiles>
void MultiplyBlock(Product& block, Ahead& ahead) {
  static constexpr auto kTiles = TileTable<Tiles>(
      std::make_index_sequence<size_t{kVectorTileRows} / Tiles::kRowStep * kTileVectors>());
  ForEachTile(block, kVectorTileRows, kTileColumns, [&](const Product& p) HWY_ATTR {
    kTiles[(p.rows - 1) / Tiles::kRowStep * kTileVectors + (p.columns - 1) / kLanes](p, ahead);
    ahead.a = nullptr;
  });
}

template <typename Tiles>
void MultiplyBf16(Product& block, Ahead& ahead) {
  const FlushSubnormals flush;
  MultiplyBlock<Tiles>(block, ahead);
}

Unit VectorUnit(Packing packing, int64_t depth, int64_t tree_depth,
                decltype(Unit::multiply) multiply) {
  return {.packing = packing,
          .tile_rows = kVectorTileRows,
          .tile_columns = kTileColumns,
          .takes_any_step = true,
          .blocking = {.depth = depth, .words = 64 << 10, .least_rows = 256, .tasks = 8},
          .multiply = multiply,
          .tree_depth = tree_depth};
}

Units UnitsOfTarget([[maybe_unused]] bool dot_products) {
  Units units{VectorUnit(Packing::kFloats, 512, 640, MultiplyBlock<FloatTiles>),
              VectorUnit(Fma::kPacking, 768, 768, MultiplyBf16<FmaBf16Tiles>)};
#if HWY_TARGET == HWY_AVX3
  if (dot_products)
    units.bf16 = VectorUnit(DotProductTiles::kPacking, 1024, 1536, MultiplyBf16<DotProductTiles>);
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
