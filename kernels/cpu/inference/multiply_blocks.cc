// A product of blocks: rounding the rows, and sharing the tiles among the threads.
//
// A task is two panels and as many rows as stay in the second cache. A thread's tasks are
// neighbours, so it reads the weights in one stream.
#include <array>
#include <cmath>

#include "kernels/cpu/inference/block_unit.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/inference/multiply_blocks.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

// The same width on every CPU, for the same order of sums. Lane i gets the inputs i, i + 8, ...
constexpr hn::CappedTag<float, 8> kEight;
constexpr int kStep = hn::MaxLanes(kEight);

// Leaves each half's sum in its own lanes.
template <typename Vector>
HWY_INLINE Vector SumsOfHalves(Vector v) {
  if constexpr (kStep == 8) v = v + hn::SwapAdjacentBlocks(v);
  return v + hn::Reverse2(hn::DFromV<Vector>(), v);
}

// The square of the least scale that keeps each half within kLongestHalf, and each code and each
// pair of neighbours within 127 before rounding. A value that is not finite makes it NaN.
HWY_INLINE float SquaredScale(const float* x) {
  auto top = hn::Zero(kEight);
  auto squares = hn::Zero(kEight);
  Unrolled<kBlockValues / kStep>([&](int i) HWY_ATTR {
    const auto v = hn::LoadU(kEight, x + int64_t{i} * kStep);
    top = hn::Max(top, hn::Max(hn::Abs(v), hn::Abs(v + hn::Reverse2(kEight, v))));
    squares = hn::MulAdd(v, v, squares);
  });
  constexpr float kByLength = 1 / (kLongestUnroundedHalf * kLongestUnroundedHalf);
  const auto by_top = top * hn::Set(kEight, 1.0F / 127);
  const auto by_length = SumsOfHalves(squares) * hn::Set(kEight, kByLength);
  const float least = hn::ReduceMax(kEight, hn::Max(by_top * by_top, by_length));
  return hn::AllTrue(kEight, by_length < hn::Set(kEight, INFINITY)) ? least : NAN;
}

HWY_INLINE void RoundBlock(const float* x, float inverse, uint32_t zero, bool has_halves,
                           RowBlock& block) {
  const hn::RebindToSigned<decltype(kEight)> ints;
  const hn::Repartition<int16_t, decltype(kEight)> shorts;
  const hn::Repartition<int8_t, decltype(kEight)> bytes;
  auto sums = hn::Zero(ints);
  const auto codes = [&](int64_t at) HWY_ATTR {
    const auto own =
        hn::NearestIntInRange(ints, hn::LoadU(kEight, x + at) * hn::Set(kEight, inverse));
    sums = sums + own;
    return own;
  };
  const auto two = [&](int64_t at) HWY_ATTR {
    return hn::OrderedDemote2To(shorts, codes(at), codes(at + kStep));
  };
  for (int64_t at = 0; at < kBlockValues; at += int64_t{4} * kStep)
    hn::StoreU(hn::OrderedDemote2To(bytes, two(at), two(at + int64_t{2} * kStep)), bytes,
               block.codes + at);
  sums = SumsOfHalves(sums);
  const uint32_t low = static_cast<uint32_t>(hn::GetLane(sums)) * -zero;
  const uint32_t high = static_cast<uint32_t>(hn::GetLane(hn::Broadcast<2>(sums))) * -zero;
  block.start = static_cast<int32_t>(has_halves ? (low & 0xffff) | high << 16 : low + high);
}

// Block j goes to to[j * unit.rows]. All scales come first, since a block's steps would otherwise
// wait for each other.
HWY_FLATTEN void RoundRow(const float* x, const BlockShape& shape, const BlockUnit& unit,
                          RowBlock* to) {
  const int64_t blocks = shape.blocks();
  const int64_t whole = shape.inputs / kBlockValues;
  float last[kBlockValues] = {};
  std::copy(x + whole * kBlockValues, x + shape.inputs, last);
  const auto values = [&](int64_t j) { return j < whole ? x + j * kBlockValues : last; };
  const auto [scales, inverses] = Workspace(blocks, blocks);
  for (int64_t j = 0; j < blocks; ++j) scales[j] = SquaredScale(values(j));
  ForBlocks(blocks, [&](auto some) HWY_ATTR {
    V scale = hn::Sqrt(some.Load(scales));
    scale = hn::IfThenElse(scale < Splat(kLeastScale), Splat(kLeastScale), scale);
    some.Store(scale, scales);
    some.Store(Splat(1) / scale, inverses);
  });
  const int zero = shape.zero();
  const bool has_halves = unit.has_halves;
  for (int64_t j = 0, step = unit.rows; j < blocks; ++j, to += step) {
    to->scale = scales[j];
    RoundBlock(values(j), inverses[j], zero, has_halves, *to);
  }
}

// Two panels with a byte for each code, in this thread's memory. The codes keep their zero.
BlockMatrix Widened(BlockMatrix pair) {
  const hn::Repartition<uint8_t, D> d;
  const int64_t half = pair.shape.block_bytes();
  const int64_t blocks = 2 * pair.shape.blocks();
  auto* const wide = reinterpret_cast<uint8_t*>(ThreadMemory(blocks * half / 2));
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t i = 0; i < half; i += 4 * kLanes) {
      const auto both = hn::LoadU(d, pair.codes + block * half + i);
      hn::Store(hn::And(both, hn::Set(d, 15)), d, wide + 2 * block * half + i);
      hn::Store(hn::ShiftRight<4>(both), d, wide + (2 * block + 1) * half + i);
    }
  }
  pair.shape.bits = 8;
  pair.codes = wide;
  return pair;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
namespace {

HWY_EXPORT(RoundRow);
HWY_EXPORT(Widened);

constexpr int64_t kPair = 2 * kPanelOutputs;
constexpr int64_t kManyRows = 12;
constexpr int64_t kMostTileRows = 16;
constexpr int64_t kRowBytesInCache = 160 << 10;
constexpr int64_t kFetchDistance = 2 << 10;

struct RoundedRows {
  const RowBlock* blocks;  // Of the tile that begins with the row `first`.
  int64_t first;
  int64_t count;
};

// The outputs of `layer` from `column` on.
void MultiplyPair(const BlockUnit& unit, const RoundedRows& a, const BlockLayer& layer,
                  int64_t column) {
  const BlockShape& shape = layer.weight.shape;
  const int64_t blocks = shape.blocks();
  const int64_t before = (layer.first + column) / kPanelOutputs * blocks;
  const BlockMatrix pair{shape, layer.weight.codes + before * shape.block_bytes(),
                         layer.weight.scales + before * kPanelOutputs};
  const bool widens = shape.bits == 4 && (!unit.takes_4_bits || a.count >= 2 * kManyRows);
  BlockTile tile{.b = widens ? HWY_DYNAMIC_DISPATCH(Widened)(pair) : pair};

  // The last pair may have fewer outputs than a unit writes.
  const int64_t outputs = std::min(kPair, layer.count - column);
  std::array<float, kPair> bias{};
  std::array<float, kMostTileRows * kPair> spare;
  if (layer.bias != nullptr) {
    std::copy_n(layer.bias + column, outputs, bias.begin());
    tile.bias = bias.data();
  }
  tile.y_row = outputs == kPair ? layer.count : kPair;

  // A lone tile fetches just ahead of itself. Several share the fetching of the next pair.
  const int64_t tiles = CeilDiv(a.count, unit.rows);
  const int64_t share = CeilDiv(shape.bits, tiles);
  for (int64_t i = 0; i < tiles; ++i) {
    float* const y = layer.y + (a.first + i * unit.rows) * layer.count + column;
    tile.a = a.blocks + i * unit.rows * blocks;
    tile.rows = std::min(unit.rows, a.count - i * unit.rows);
    tile.ahead =
        pair.codes +
        (tiles == 1 ? kFetchDistance : blocks * (2 * shape.block_bytes() + i * share * kCodeLine));
    tile.lines = i * share < shape.bits ? share : 0;
    tile.y = outputs == kPair ? y : spare.data();
    unit.multiply(tile);
    for (int64_t row = 0; outputs < kPair && row < tile.rows; ++row)
      std::copy_n(spare.data() + row * kPair, outputs, y + row * layer.count);
  }
}

}  // namespace

void MultiplyBlocks(const float* x, int64_t rows, std::span<const BlockLayer> layers) {
  if (rows == 0) return;
  const BlockUnits& units = CurrentBlockUnits();
  const BlockUnit& unit = rows < kManyRows ? units.few_rows : units.many_rows;
  const BlockShape& shape = layers[0].weight.shape;
  const int64_t tiles = CeilDiv(rows, unit.rows);
  const int64_t tile_blocks = unit.rows * shape.blocks();
  constexpr int64_t kBlockBytes = sizeof(RowBlock);
  auto* const rounded =
      reinterpret_cast<RowBlock*>(SharedMemory(tiles * tile_blocks * kBlockBytes / 4));
  ParallelFor(tiles, 2 * std::min(rows, unit.rows) * shape.inputs, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin * unit.rows; row < std::min(rows, end * unit.rows); ++row) {
      HWY_DYNAMIC_DISPATCH(RoundRow)(x + row * shape.inputs, shape, unit,
                                     rounded + row / unit.rows * tile_blocks + row % unit.rows);
    }
  });

  int64_t pairs = 0;
  for (const BlockLayer& layer : layers) pairs += CeilDiv(layer.count, kPair);
  // With fewer than 32 rows, reading the weights again would cost more than missing the cache.
  const int64_t bands = CeilDiv(
      tiles, std::max(CeilDiv(32, unit.rows), kRowBytesInCache / (tile_blocks * kBlockBytes)));
  ParallelTasks(bands * pairs, [&](int64_t task) {
    const int64_t first = task / pairs * tiles / bands;
    const int64_t end = std::min(rows, (task / pairs + 1) * tiles / bands * unit.rows);
    int64_t column = task % pairs * kPair;
    const BlockLayer* layer = layers.data();
    for (; column >= layer->count; ++layer) column -= RoundUp(layer->count, kPair);
    MultiplyPair(unit, {rounded + first * tile_blocks, first * unit.rows, end - first * unit.rows},
                 *layer, column);
  });
}

}  // namespace lockstep::kernels::cpu
#endif
