#include "core/testing.h"
#include "eager/hooks.h"
#include "ops/autodiff/autodiff.h"
#include "ops/autodiff/function.h"
#include "ops/ops.h"
#include "ops/scopes.h"
#include "ops/step.h"

namespace lockstep {
namespace {

using testing::ElementsAre;

Tensor Leaf(const std::vector<float>& values) {
  Tensor leaf = Tensor::FromFloats({static_cast<int64_t>(values.size())}, values);
  leaf.set_requires_grad(true);
  return leaf;
}

TEST(Tape, GradientsAddUpUntilCleared) {
  const Tensor w = Leaf({1, 2});
  EXPECT_FALSE(Gradient(w).defined());
  for (int i = 0; i < 5; ++i) Backward(Sum(w * w));
  EXPECT_THAT(Gradient(w).ToFloats(), ElementsAre(10, 20));
  ClearGradient(w);
  Backward(Sum(w));
  EXPECT_THAT(Gradient(w).ToFloats(), ElementsAre(1, 1));
}

TEST(Tape, EachUseOfAWeightThroughAViewIsSummedExactly) {
  const Tensor w = Leaf({1});
  const Tensor view = Reshape(w, {});
  // In fp32, in either direction, the small term would be lost.
  const Tensor big = view * 1e6;
  const Tensor small = view * 0x1p-20;
  Backward(big + small + view * -1e6);
  EXPECT_THAT(Gradient(w).ToFloats(), ElementsAre(0x1p-20F));
}

TEST(Tape, EachContributionIsCheckedAgainstItsShareOfTheRange) {
  StepCounter steps(0);
  const Tensor w = Leaf({1});
  const StepScope step(steps, 4);
  Backward(Sum(w * 2e6));
  EXPECT_EQ(Gradient(w).item(), 2e6);
  Backward(Sum(w * -2.1e6));
  EXPECT_FAILS(Gradient(w), "too large");
}

TEST(Tape, NoGradAndDetachStopGradients) {
  const Tensor w = Leaf({3});
  Backward(Sum(w * w.Detach()));
  EXPECT_EQ(Gradient(w).item(), 3);
  const NoGradScope no_grad;
  EXPECT_FAILS(Backward(Sum(w * w)), "NoGradScope");
}

TEST(Tape, RefusesMisuse) {
  const Tensor w = Leaf({1, 2});
  EXPECT_FAILS(Backward(w * 2), "one element");
  const Tensor loss = Sum(w * w);
  Backward(loss);
  EXPECT_FAILS(Backward(loss), "freed the graph");
  EXPECT_FAILS(Assign(w, Zeros({2})), "NoGradScope");
  const Tensor stale = Sum(w * w);
  Assign(w.Detach(), Zeros({2}));
  EXPECT_FAILS(Backward(stale), "overwritten after the forward pass");
}

TEST(Tape, AnErrorNamesTheOpTheTypesAndTheModule) {
  const ModuleScope module("h.0.mlp");
  EXPECT_FAILS(Linear(Zeros({2, 3}), Zeros({4, 5})),
               "linear(f32[2,3], f32[4,5], _) in 'h.0.mlp': the input has 3 features");
  EXPECT_FAILS(Embedding(Zeros({2, 3}), Tensor::FromInts({1}, {2})),
               "in 'h.0.mlp': the id 2 is out of range");
  EXPECT_FAILS(Arange(3) * 0.5, "i64 cannot hold 0.5");
}

TEST(Tape, ALongChainIsFreedWithoutRecursion) {
  const Tensor w = Leaf({1});
  Tensor x = w;
  for (int i = 0; i < 200000; ++i) x = Relu(x);
  EXPECT_EQ(x.item(), 1);
}

TEST(Hooks, SeeAndReplaceGradients) {
  const Tensor w = Leaf({1, 2});
  const Tensor hidden = w * 3;
  std::vector<float> seen;
  AddGradientHook(hidden, [&](const Tensor& gradient) {
    seen = gradient.ToFloats();
    return Tensor();
  });
  AddGradientHook(w, [](const Tensor& gradient) { return gradient * 10; });
  Backward(Sum(hidden + hidden));
  EXPECT_THAT(seen, ElementsAre(2, 2));
  EXPECT_THAT(Gradient(w).ToFloats(), ElementsAre(60, 60));
  RemoveGradientHooks(w);
  EXPECT_THAT(Gradients(Sum(w), {w})[0].ToFloats(), ElementsAre(1, 1));
}

TEST(Function, UsesItsOwnBackwardAndChecksIt) {
  Function reverse{
      .name = "reverse",
      .forward = [](FunctionContext&, const Tensors& in) { return Tensors{in[0], in[0]}; },
      .backward = [](const FunctionContext&, const Tensors& dy) { return Tensors{dy[1] - dy[0]}; }};
  const Tensor w = Leaf({1, 2});
  Backward(Sum(reverse({w})[0] * 2 + w * 0.5));
  EXPECT_THAT(Gradient(w).ToFloats(), ElementsAre(-1.5, -1.5));
  reverse.backward = [](const FunctionContext&, const Tensors&) { return Tensors{Zeros({3})}; };
  EXPECT_FAILS(Backward(Sum(reverse({w})[0])), "'reverse' returned f32[3] for input 0");
}

TEST(Step, NoMaskIsUsedTwice) {
  const auto mask = [] { return Dropout(Ones({2, 64}), 0.5).ToFloats(); };
  EXPECT_FAILS(mask(), "StepScope");
  std::vector<std::vector<float>> masks;
  StepCounter steps(1);
  for (int i = 0; i < 2; ++i) {
    StepScope step(steps, 2);
    masks.insert(masks.end(), {mask(), mask()});
    step.BeginMicroBatch(1);
    masks.push_back(mask());
    EXPECT_FAILS(step.BeginMicroBatch(0), "cannot follow");
  }
  EXPECT_EQ(std::set(masks.begin(), masks.end()).size(), 6);
  StepCounter resumed(1, 1);
  const StepScope step(resumed);
  EXPECT_EQ(mask(), masks[3]);
}

}  // namespace
}  // namespace lockstep
