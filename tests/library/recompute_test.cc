// Recompute as a library call, in both modes.
#include "ops/core/storage.h"
#include "tests/support/modes.h"

namespace lockstep {
namespace {

IN_BOTH_MODES(Recomputed);

Tensors Plain(const BlockFunction& block, const Tensors& inputs) { return block(inputs); }

// Two inputs and two outputs, a nested block that runs twice, and a value that all of them read.
Tensor Loss(const TestBlock& block, const Tensor& x, decltype(&Recompute) wrap) {
  const Tensor shared = Tanh(block(x));
  const auto inner = [&](const Tensors& in) { return Tensors{block(in[0]) * shared}; };
  const auto outer = [&](const Tensors& in) {
    const Tensor first = wrap(inner, {in[0] + in[1]})[0];
    return Tensors{wrap(inner, {first})[0], Sigmoid(first * in[1])};
  };
  const Tensors outputs = wrap(outer, wrap(outer, {x, shared}));
  return Sum(outputs[0] * outputs[1]);
}

TEST_P(Recomputed, ChangesNoGradientWithNestingDropoutAndAutocast) {
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    const auto gradients = [&](decltype(&Recompute) wrap) {
      const TestBlock block(nn::Root(1), 6);
      const TensorFunction step = Runnable([&](const TensorMap&) {
        Tensor loss;
        {
          const amp::AutocastScope autocast({.dtype = dtype});
          loss = Loss(block, Wave({5, 6}), wrap);
        }
        Backward(loss);
        Tensors all;
        for (const Tensor& weight : block.Parameters())
          all.push_back(Reshape(Gradient(weight), {-1}));
        return TensorMap{{"all", Concat(all, 0)}};
      });
      StepCounter steps(1);
      const StepScope scope(steps);
      return BytesIn({step({}).at("all")});
    };
    EXPECT_TRUE(gradients(Recompute) == gradients(Plain)) << NameOf(dtype);
  }
}

TEST_P(Recomputed, AnInputThatNeedsNoGradientStillTrainsTheBlock) {
  const nn::Linear layer(nn::Root(1), 2, 1);
  const TensorFunction step = Runnable([&](const TensorMap&) {
    const auto block = [&](const Tensors& in) { return Tensors{layer(in[0] * 3)}; };
    Backward(Sum(Recompute(block, {Ones({4, 2})})[0]));
    return TensorMap{{"gradient", Gradient(layer.weight())}};
  });
  EXPECT_THAT(step({}).at("gradient").ToFloats(), testing::ElementsAre(12, 12));
}

TEST(Recompute, FreesWhatTheBlockComputedAndRefusesStaleInputs) {
  const Tensor x = Wave({8});
  x.set_requires_grad(true);
  for (const auto wrap : {Plain, Recompute}) {
    std::weak_ptr<Storage> hidden;
    const auto block = [&](const Tensors& in) {
      const Tensor grown = Exp(in[0]);
      hidden = grown.impl().storage;
      return Tensors{Sin(grown)};
    };
    const Tensor loss = Sum(wrap(block, {x})[0]);
    EXPECT_EQ(hidden.expired(), wrap == Recompute);
    if (wrap == Plain) continue;
    Assign(x.Detach(), Zeros({8}));
    EXPECT_FAILS(Backward(loss), "was overwritten");
  }
}

TEST(Recompute, ALongBlockOverflowsNoStack) {
  const Tensor x = Ones({});
  x.set_requires_grad(true);
  const auto block = [](Tensors in) {
    for (int i = 0; i < 50000; ++i) in[0] = in[0] + 0;
    return Tensors{in[0] * in[0]};
  };
  Recompute(block, {x});
  EXPECT_EQ(Gradients(Recompute(block, {x})[0], {x})[0].item(), 2);
}

}  // namespace
}  // namespace lockstep
