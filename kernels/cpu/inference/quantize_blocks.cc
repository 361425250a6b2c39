// Rounding weights to blocks, and reading them back. Each lane of a vector is one output.
#include <array>
#include <bit>

#include "core/error.h"
#include "kernels/cpu/inference/blocks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/inference/quantize_blocks.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

// Adds `nudge` to the bits, and cuts them to bf16's.
V ToBf16(V x, uint32_t nudge) {
  const hn::RebindToUnsigned<D> d;
  return hn::BitCast(kD, hn::And(hn::BitCast(d, x) + hn::Set(d, nudge), hn::Set(d, 0xffff0000)));
}

V Inverse(V scale) {
  return hn::IfThenZeroElse(hn::Abs(scale) < Splat(kLeastScale), Splat(1) / scale);
}

V Level(V value, V inverse, int zero) {
  const auto most = static_cast<float>(zero);
  return hn::Clamp(hn::Round(value * inverse), Splat(-most), Splat(most - 1));
}

using Values = V[kBlockValues];

V ScaleOf8Bits(const Values& values) {
  V top = hn::Zero(kD);
  V squares[] = {top, top};
  for (int i = 0; i < kBlockValues; ++i) {
    top = hn::Max(top, hn::Abs(values[i]));
    squares[i / 2 % 2] = hn::MulAdd(values[i], values[i], squares[i / 2 % 2]);
  }
  const V by_length = hn::Sqrt(hn::Max(squares[0], squares[1])) / Splat(kLongestUnroundedHalf);
  return ToBf16(hn::Max(hn::Max(top / Splat(127), by_length), Splat(kLeastScale)), 0xffff);
}

// The largest value goes near the level -8, which is the one without an opposite. Of some such
// choices of levels, each with its least-squares scale, it takes the one with the least error.
V ScaleOf4Bits(const Values& values) {
  V extreme = hn::Zero(kD);
  for (const V value : values)
    extreme = hn::IfThenElse(hn::Abs(value) > hn::Abs(extreme), value, extreme);
  V best = hn::Zero(kD);
  V best_fit = hn::Zero(kD);
  for (int trial = -4; trial <= 4; ++trial) {
    const V inverse = Inverse(extreme / Splat(-8 - 0.25F * static_cast<float>(trial)));
    V products = hn::Zero(kD);
    V squares = hn::Zero(kD);
    for (const V value : values) {
      const V level = Level(value, inverse, 8);
      products = hn::MulAdd(level, value, products);
      squares = hn::MulAdd(level, level, squares);
    }
    const V scale = products / squares;
    const auto better = scale * products > best_fit;  // Never for a block of zeros.
    best = hn::IfThenElse(better, scale, best);
    best_fit = hn::IfThenElse(better, scale * products, best_fit);
  }
  return ToBf16(best, 0x8000);
}

// Replaces a panel's block, [kBlockValues, kPanelOutputs], by its levels.
void RoundPanelBlock(float* block, int zero, float* scales) {
  for (int64_t at = 0; at < kPanelOutputs; at += kLanes) {
    Values values;
    for (int i = 0; i < kBlockValues; ++i)
      values[i] = hn::LoadU(kD, block + i * kPanelOutputs + at);
    const V scale = zero == 8 ? ScaleOf4Bits(values) : ScaleOf8Bits(values);
    hn::StoreU(scale, kD, scales + at);
    const V inverse = Inverse(scale);
    for (int i = 0; i < kBlockValues; ++i)
      hn::StoreU(Level(values[i], inverse, zero), kD, block + i * kPanelOutputs + at);
  }
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
namespace {

HWY_EXPORT(RoundPanelBlock);

// Where a code lies in its panel's block.
struct CodePlace {
  CodePlace(int64_t bits, int64_t output, int64_t input)
      : byte((input / 4 & (bits - 1)) * kCodeLine + output * 4 + input % 4),
        shift(input / 4 < bits ? 0 : 4) {}

  int64_t byte;
  int shift;
};

void QuantizeBlock(const float* weight, bool out_in, const BlockMatrix& to, int64_t index) {
  constexpr float kLargest = 1e9;
  const BlockShape& shape = to.shape;
  const int64_t output = index / shape.blocks() * kPanelOutputs;
  const int64_t input = index % shape.blocks() * kBlockValues;
  std::array<float, kBlockValues * kPanelOutputs> values{};
  for (int64_t j = 0; j < std::min(kPanelOutputs, shape.outputs - output); ++j) {
    for (int64_t i = 0; i < std::min(kBlockValues, shape.inputs - input); ++i) {
      const float value = weight[out_in ? (output + j) * shape.inputs + input + i
                                        : (input + i) * shape.outputs + output + j];
      Require(std::abs(value) < kLargest, "a weight is ", value, ", so the model is damaged");
      values[i * kPanelOutputs + j] = value;
    }
  }
  std::array<float, kPanelOutputs> scales{};
  HWY_DYNAMIC_DISPATCH(RoundPanelBlock)(values.data(), shape.zero(), scales.data());
  uint8_t* const codes = to.codes + index * shape.block_bytes();
  std::fill_n(codes, shape.block_bytes(), 0);
  for (int64_t j = 0; j < kPanelOutputs; ++j) {
    to.scales[index * kPanelOutputs + j] = std::bit_cast<uint32_t>(scales[j]) >> 16;
    for (int64_t i = 0; i < kBlockValues; ++i) {
      const CodePlace place(shape.bits, j, i);
      codes[place.byte] |= (static_cast<int>(values[i * kPanelOutputs + j]) + shape.zero())
                           << place.shift;
    }
  }
}

}  // namespace

void QuantizeBlocks(const float* weight, bool out_in, const BlockMatrix& to) {
  ParallelFor(to.shape.panels() * to.shape.blocks(), kBlockValues * kPanelOutputs,
              [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i) QuantizeBlock(weight, out_in, to, i);
              });
}

void LookUpBlocks(const BlockMatrix& table, std::span<const int64_t> ids, float* y) {
  const BlockShape shape = table.shape;
  for (const int64_t id : ids)
    Require(id >= 0 && id < shape.outputs, "the id ", id, " is out of range: it must be from 0 to ",
            shape.outputs - 1);
  ParallelFor(std::ssize(ids), 4 * shape.inputs, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t output = ids[row] % kPanelOutputs;
      for (int64_t i = 0; i < shape.inputs; ++i) {
        const int64_t block = ids[row] / kPanelOutputs * shape.blocks() + i / kBlockValues;
        const CodePlace place(shape.bits, output, i % kBlockValues);
        const int code = table.codes[block * shape.block_bytes() + place.byte] >> place.shift &
                         (2 * shape.zero() - 1);
        y[row * shape.inputs + i] =
            static_cast<float>(code - shape.zero()) *
            std::bit_cast<float>(uint32_t{table.scales[block * kPanelOutputs + output]} << 16);
      }
    }
  });
}

}  // namespace lockstep::kernels::cpu
#endif
