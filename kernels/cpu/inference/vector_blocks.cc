// Products of blocks in vector registers.
#include <array>

#include "kernels/cpu/inference/block_unit.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/inference/vector_blocks.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::Repartition<uint8_t, D> kCodes;
constexpr hn::Repartition<int8_t, D> kSigned;
constexpr hn::Repartition<int16_t, D> kHalves;
constexpr hn::RebindToSigned<D> kWords;
using Codes = hn::Vec<decltype(kCodes)>;
using Sums = hn::Vec<decltype(kWords)>;

constexpr int kBlockRows = HWY_REGISTERS >= 32 ? 6 : 4;

// Each adds four products to each lane's sum, and gives that sum at a block's end.
//
// Here a lane has two sums of 16 bits. They may wrap on the way, but end in range (kLongestHalf).
// Nor does a pair of products saturate, since no two neighbours in a row add up to more than 128.
struct BytePairs {
  static HWY_INLINE Sums Add(Codes weights, Sums row, Sums sums) {
    auto total = hn::BitCast(kHalves, sums) +
                 hn::SatWidenMulPairwiseAdd(kHalves, weights, hn::BitCast(kSigned, row));
#if HWY_ARCH_X86
    asm("" : "+v"(total.raw));  // Or the compiler regroups the sums, and runs out of registers.
#endif
    return hn::BitCast(kWords, total);
  }
  static HWY_INLINE Sums Total(Sums sums) {
    return hn::WidenMulPairwiseAdd(kWords, hn::BitCast(kHalves, sums), hn::Set(kHalves, 1));
  }
};

#if HWY_TARGET == HWY_AVX3
// In assembly, because a Highway target that has it would compile every kernel once more.
struct Vnni {
  static HWY_INLINE Sums Add(Codes weights, Sums row, Sums sums) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(row.raw));
    return sums;
  }
  static HWY_INLINE Sums Total(Sums sums) { return sums; }
};
#endif

HWY_INLINE Sums SplatWord(const void* at) {
  float word = 0;
  std::memcpy(&word, at, sizeof(word));
  return hn::BitCast(kWords, Splat(word));
}

// The one step of a product that rounds.
HWY_INLINE V AddScaled(Sums sums, const uint16_t* scales, const RowBlock& row, V total) {
  const hn::Rebind<hwy::bfloat16_t, D> d;
  const V scale = hn::PromoteTo(kD, hn::LoadU(d, reinterpret_cast<const hwy::bfloat16_t*>(scales)));
  return hn::MulAdd(hn::ConvertTo(kD, sums), scale * Splat(row.scale), total);
}

template <int kBits>
HWY_INLINE Codes LoadLine(const uint8_t* block, int line) {
  if constexpr (kBits == 8) return hn::LoadU(kCodes, block + line * kCodeLine);
  const auto both = hn::BitCast(kHalves, hn::LoadU(kCodes, block + line % 4 * kCodeLine));
  return hn::And(hn::BitCast(kCodes, line < 4 ? both : hn::ShiftRight<4>(both)),
                 hn::Set(kCodes, 15));
}

// Two vectors of outputs, from `column` on.
template <typename Step, int kBits, int kRows>
HWY_NOINLINE HWY_FLATTEN void MultiplyVectors(const BlockTile& t, int64_t column) {
  constexpr int64_t kBlockBytes = kBits * kCodeLine;
  const int64_t blocks = t.b.shape.blocks();
  const int64_t before = column / kPanelOutputs * blocks;
  const uint8_t* codes = t.b.codes + before * kBlockBytes + column % kPanelOutputs * 4;
  const uint16_t* scales = t.b.scales + before * kPanelOutputs + column % kPanelOutputs;
  // From the first vector to the second, which at full width lies in the next panel.
  constexpr bool kWide = kLanes == kPanelOutputs;
  const int64_t next_codes = kWide ? blocks * kBlockBytes : 4 * kLanes;
  const int64_t next_scales = kWide ? blocks * kPanelOutputs : kLanes;
  const uint8_t* ahead = t.ahead + before * kBlockBytes;
  const int64_t lines = t.lines;
  const auto each = [](const auto& body) HWY_ATTR {
    Unrolled<2 * kRows>([&](int at) HWY_ATTR { body(at / 2, at % 2); });
  };
  V totals[kRows][2];
  each([&](int i, int j) HWY_ATTR { totals[i][j] = hn::Zero(kD); });
  for (const RowBlock *a = t.a, *end = a + blocks * kBlockRows; a != end; a += kBlockRows) {
    for (int64_t i = 0; i < lines; ++i, ahead += kCodeLine) {
      __builtin_prefetch(ahead, 0, 2);
      if (kWide) __builtin_prefetch(ahead + next_codes, 0, 2);
    }
    __builtin_prefetch(scales + 16 * kPanelOutputs, 0, 2);
    Sums sums[kRows][2];
    Unrolled<8>([&](int line) HWY_ATTR {
      const Codes weights[] = {LoadLine<kBits>(codes, line),
                               LoadLine<kBits>(codes + next_codes, line)};
      each([&](int i, int j) HWY_ATTR {
        sums[i][j] = Step::Add(weights[j], SplatWord(a[i].codes + int64_t{4} * line),
                               line == 0 ? SplatWord(&a[i].start) : sums[i][j]);
      });
    });
    each([&](int i, int j) HWY_ATTR {
      totals[i][j] =
          AddScaled(Step::Total(sums[i][j]), scales + j * next_scales, a[i], totals[i][j]);
    });
    codes += kBlockBytes;
    scales += kPanelOutputs;
  }
  each([&](int i, int j) HWY_ATTR {
    const int64_t at = column + j * kLanes;
    hn::StoreU(t.bias ? totals[i][j] + hn::LoadU(kD, t.bias + at) : totals[i][j], kD,
               t.y + i * t.y_row + at);
  });
}

template <typename Step, size_t... kRows>
void MultiplyTile(const BlockTile& tile) {
  static constexpr std::array kBytes = {&MultiplyVectors<Step, 8, kRows + 1>...};
  static constexpr std::array kNibbles = {&MultiplyVectors<Step, 4, kRows + 1>...};
  for (int64_t column = 0; column < 2 * kPanelOutputs; column += 2 * kLanes)
    (tile.b.shape.bits == 8 ? kBytes : kNibbles)[tile.rows - 1](tile, column);
}

template <typename Step, size_t... kRows>
BlockUnit UnitOf(std::index_sequence<kRows...> /*rows*/) {
  return {.rows = kBlockRows,
          .has_halves = std::is_same_v<Step, BytePairs>,
          .takes_4_bits = true,
          .multiply = MultiplyTile<Step, kRows...>};
}

void AddTileSumsOfTarget(const BlockTile& t, const TileSums& sums) {
  const int64_t blocks = t.b.shape.blocks();
  const bool adds_bias = t.bias != nullptr && sums.first + sums.count == blocks;
  for (int64_t i = 0; i < t.rows; ++i) {
    for (int64_t at = 0; at < 2 * kPanelOutputs; at += kLanes) {
      float* const y = t.y + i * t.y_row + at;
      const uint16_t* const scales =
          t.b.scales + at / kPanelOutputs * blocks * kPanelOutputs + at % kPanelOutputs;
      V total = sums.first == 0 ? hn::Zero(kD) : hn::LoadU(kD, y);
      for (int64_t j = 0, block = sums.first; j < sums.count; ++j, ++block) {
        const RowBlock& row = t.a[block * TileSums::kRows + i];
        total = AddScaled(hn::Load(kWords, &sums.of[j][i][at]) + hn::Set(kWords, row.start),
                          scales + block * kPanelOutputs, row, total);
      }
      hn::StoreU(adds_bias ? total + hn::LoadU(kD, t.bias + at) : total, kD, y);
    }
  }
}

BlockUnit BlockUnitOfTarget() {
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni"))
    return UnitOf<Vnni>(std::make_index_sequence<kBlockRows>());
#endif
  return UnitOf<BytePairs>(std::make_index_sequence<kBlockRows>());
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(BlockUnitOfTarget);
HWY_EXPORT(AddTileSumsOfTarget);
void AddTileSums(const BlockTile& tile, const TileSums& sums) {
  HWY_DYNAMIC_DISPATCH(AddTileSumsOfTarget)(tile, sums);
}
BlockUnit VectorBlockUnit() { return HWY_DYNAMIC_DISPATCH(BlockUnitOfTarget)(); }
}  // namespace lockstep::kernels::cpu
#endif
