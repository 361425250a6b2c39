// Quantized weights in the library: their values, the ops on them, and tensor ranks' parts.
#include "distributed/dry_run.h"
#include "models/hf/weight_files.h"
#include "tests/support/modes.h"
#include "tests/support/run.h"

namespace lockstep {
namespace {

using nn::Quantization;

// One frozen layer in a block.
class OneLayer : public nn::Module {
 public:
  OneLayer(int64_t in, int64_t out, WeightLayout layout)
      : Module(nn::Root(1)), layer(Child("layers.0"), in, out, {.layout = layout}) {
    layer.weight().set_requires_grad(false);
  }

  nn::Linear layer;
};

constexpr WeightLayout kLayouts[] = {WeightLayout::kOutIn, WeightLayout::kInOut};

TEST(Quantized, ValuesAreThoseOfBitsandbytes) {
  const models::WeightFiles file(Reference("quantized.safetensors"));
  for (const std::string name : {"out_in", "in_out"}) {
    const auto values = [&](Quantization quantization) {
      const OneLayer model = name == "out_in" ? OneLayer(128, 3, WeightLayout::kOutIn)
                                              : OneLayer(41, 7, WeightLayout::kInOut);
      file.Load(name, model.layer.weight());
      nn::Quantize(model, quantization);
      return model.layer.weight().ToFloats();
    };
    EXPECT_EQ(values(Quantization::kNf4), StoredValues(file, name + ".nf4"));
    // It multiplies by the row's maximum and by 1/127 in turn.
    EXPECT_THAT(values(Quantization::kInt8),
                testing::Pointwise(testing::FloatEq(), StoredValues(file, name + ".int8")));
  }
}

IN_BOTH_MODES(QuantizedOps);

TEST_P(QuantizedOps, GiveTheBytesOfThoseOnTheSameValuesInF32) {
  for (const WeightLayout layout : kLayouts) {
    for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16}) {
      const OneLayer quantized(70, 70, layout);
      const OneLayer plain(70, 70, layout);
      nn::Quantize(quantized, dtype == DType::kF16 ? Quantization::kInt8 : Quantization::kNf4);
      Assign(plain.layer.weight(), quantized.layer.weight());
      const Tensor x = Wave({3, 70});
      x.set_requires_grad(true);
      const auto bytes = [&](const nn::Linear& layer) {
        const TensorMap out = Runnable([&](const TensorMap&) {
          const amp::AutocastScope autocast({.dtype = dtype});
          // Only the first has a kernel that reads codes.
          const Tensor y = layer(x) * Embedding(layer.weight(), Arange(3)) +
                           MatMul(x, layer.weight()) + Sum(layer.weight(), {0});
          const Tensors gradients = Gradients(Sum(Sin(y)), {x, layer.bias()});
          return TensorMap{{"y", y}, {"dx", gradients[0]}, {"dbias", gradients[1]}};
        })({});
        return BytesIn({out.at("y"), out.at("dx"), out.at("dbias")});
      };
      EXPECT_TRUE(bytes(quantized.layer) == bytes(plain.layer)) << NameOf(dtype);
    }
  }
}

TEST(Quantized, TensorRanksHaveTheWholeWeightsValues) {
  constexpr int kRanks = 3;
  for (int variant = 0; variant < 2 * 2 * 2 * 2 * kRanks; ++variant) {
    SCOPED_TRACE(variant);
    const auto bit = [&](int i) { return variant >> i & 1; };
    // Cuts that keep whole groups and bytes, and cuts that keep neither.
    const auto [in, out] = bit(0) == 0 ? std::pair(384, 12) : std::pair(22, 134);
    const OneLayer quantized(in, out, kLayouts[bit(1)]);
    const OneLayer plain(in, out, kLayouts[bit(1)]);
    nn::Quantize(quantized, bit(2) == 0 ? Quantization::kNf4 : Quantization::kInt8);
    Assign(plain.layer.weight(), quantized.layer.weight());
    const distributed::DryRunMesh mesh(variant >> 4, kRanks, {.tensor_degree = kRanks});
    for (const OneLayer* model : {&quantized, &plain})
      nn::DivideWeights({model->layer.weight()}, {{"weight", bit(3), 0, 1 + variant % 3 % 2}});
    EXPECT_EQ(quantized.layer.weight().ToFloats(), plain.layer.weight().ToFloats());
  }
}

TEST(Quantized, MisusesAreRefused) {
  const OneLayer model(4, 4, WeightLayout::kOutIn);
  const Tensor& weight = model.layer.weight();
  const CompiledFunction early = OrThrow(
      Compile([&](const TensorMap&) { return TensorMap{{"y", model.layer(Wave({4}))}}; }, {}));
  nn::Quantize(model, Quantization::kNf4);
  EXPECT_FAILS(early({}), "compile after");
  EXPECT_FAILS(Assign(weight, Wave({4, 4})), "frozen for good");
  EXPECT_FAILS(model.SetFrozen(false), "frozen for good");
  EXPECT_FAILS(nn::Quantize(model, Quantization::kInt8), "quantized already");
  EXPECT_FAILS(model.layer(Wave({5})), "the input has 5 features");

  const nn::Linear bare(nn::Root(1), 4, 4);
  bare.SetFrozen(true);
  EXPECT_FAILS(nn::Quantize(bare, Quantization::kNf4), "nothing to quantize");
  const OneLayer damaged(4, 4, WeightLayout::kOutIn);
  Assign(damaged.layer.weight(), Wave({4, 4}) / 0);
  EXPECT_FAILS(nn::Quantize(damaged, Quantization::kNf4), "is not finite");
}

}  // namespace
}  // namespace lockstep
