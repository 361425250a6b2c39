// The ops on weights in blocks of 8 or 4 bits, which only the pass `quantize_weights` makes. Such a
// weight is an array of i64: the codes of a kernels::cpu::BlockMatrix, and then its scales.
#include "kernels/cpu/inference/blocks.h"
#include "ops/core/infer.h"
#include "ops/math/linear_part.h"

namespace lockstep {
namespace {

using kernels::cpu::BlockMatrix;
using kernels::cpu::BlockShape;

int64_t CodeBytes(const BlockShape& shape) {
  return shape.panels() * shape.blocks() * shape.block_bytes();
}

TensorType BlocksType(const BlockShape& shape) {
  constexpr int64_t kMost = 1 << 28;
  Require((shape.bits == 8 || shape.bits == 4) && shape.outputs > 0 && shape.outputs < kMost &&
              shape.inputs > 0 && shape.inputs < kMost,
          "blocks hold a matrix, in 8 or 4 bits");
  const int64_t scales = shape.panels() * shape.blocks() * kernels::cpu::kPanelOutputs;
  return {DType::kI64, {(CodeBytes(shape) + 2 * scales) / 8}};
}

BlockMatrix BlocksIn(const kernels::Array& words, const BlockShape& shape) {
  Require(CurrentDevice() == Device::kCpu, "a quantized program runs only on the CPU");
  return {shape, words.as<uint8_t>(), words.as<uint16_t>() + CodeBytes(shape) / 2};
}

BlockShape ShapeOfWeight(const Extents& weight, const Attrs& attrs) {
  const int out = attrs.Flag("out_in") ? 0 : 1;
  return {weight[out], weight[1 - out], attrs.Int("bits")};
}

[[maybe_unused]] const OpDef& kQuantizeBlocks = DefineOp({
    .name = "quantize_blocks",
    .inputs = 1,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      Require(in[0].dtype == DType::kF32 && in[0].rank() == 2, "it takes an f32 matrix");
      return {BlocksType(ShapeOfWeight(Evaluate(in[0].shape), attrs))};
    },
    .kernel =
        [](const Call& c) {
          kernels::cpu::QuantizeBlocks(c.in[0].as<float>(), c.attrs.Flag("out_in"),
                                       BlocksIn(c.out[0], ShapeOfWeight(c.in[0].extents, c.attrs)));
        },
});

BlockShape ShapeOfTable(const Attrs& attrs) {
  return {attrs.Int("rows"), attrs.Int("width"), attrs.Int("bits")};
}

[[maybe_unused]] const OpDef& kBlockEmbedding = DefineOp({
    .name = "block_embedding",
    .inputs = 2,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      RequireType("the table", in[0], BlocksType(ShapeOfTable(attrs)));
      RequireType("the ids", in[1], {DType::kI64, in[1].shape});
      Shape shape = in[1].shape;
      shape.emplace_back(attrs.Int("width"));
      return {{DType::kF32, shape}};
    },
    .kernel =
        [](const Call& c) {
          kernels::cpu::LookUpBlocks(BlocksIn(c.in[0], ShapeOfTable(c.attrs)),
                                     std::span(c.in[1].as<int64_t>(), c.in[1].size()),
                                     c.out[0].as<float>());
        },
});

// block_linears(x, weight, bias, weight, bias, weight, bias) is up to three linear layers on one
// input. "features" has each one's outputs. They may give only some, as `linear_part` does.
[[maybe_unused]] const OpDef& kBlockLinears = DefineOp({
    .name = "block_linears",
    .inputs = 7,
    .optional = Inputs(2, 3, 4, 5, 6),
    .infer =
        [](const Operands& in, const Attrs& attrs) {
          const Extents features = Evaluate(attrs.Dims("features"));
          Require(in[0].dtype == DType::kF32 && !features.empty() && features.size() <= 3,
                  "it takes f32, and has one to three layers");
          Types types;
          for (size_t i = 0; i < features.size(); ++i) {
            Require(in.has(2 * i + 1), "a layer has no weight");
            RequireType("the weight", in[2 * i + 1],
                        BlocksType({features[i], Width(in[0]).value(), attrs.Int("bits")}));
            if (in.has(2 * i + 2))
              RequireType("the bias", in[2 * i + 2], {DType::kF32, {features[i]}});
            const distributed::Range part = OutputsOf(attrs, features[i]);
            Require(part.start % (2 * kernels::cpu::kPanelOutputs) == 0,
                    "its outputs must begin with a pair of panels");
            types.push_back({DType::kF32, Rows(in[0], {part.count})});
          }
          return types;
        },
    .kernel =
        [](const Call& c) {
          std::array<kernels::cpu::BlockLayer, 3> layers{};
          for (size_t i = 0; i < c.out.size(); ++i) {
            const BlockShape shape{c.attrs.Dims("features")[i].value(), c.in[0].columns(),
                                   c.attrs.Int("bits")};
            const distributed::Range part = OutputsOf(c.attrs, shape.outputs);
            layers[i] = {BlocksIn(c.in[2 * i + 1], shape),
                         PartOf(c.in[2 * i + 2], part).as<float>(), part.start, part.count,
                         c.out[i].as<float>()};
          }
          kernels::cpu::MultiplyBlocks(c.in[0].as<float>(), c.in[0].rows(),
                                       std::span(layers).first(c.out.size()));
        },
    .flops = [](const Call& c) { return FindOp("linears").flops(c); },
});

}  // namespace
}  // namespace lockstep
