#include "static/compile.h"

#include "core/memory/buffer.h"
#include "core/testing.h"
#include "ops/autodiff/autodiff.h"
#include "ops/ops.h"
#include "ops/step.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

CompiledFunction OfVector(const std::function<Tensor(const Tensor&)>& function,
                          const CompileOptions& options = {}) {
  return OrThrow(
      Compile([&](const TensorMap& in) { return TensorMap{{"y", function(in.at("x"))}}; },
              {{"x", {DType::kF32, {Dim::Named("n")}}}}, options));
}

std::vector<float> Call(const CompiledFunction& function, const std::vector<float>& x) {
  return function({{"x", Tensor::FromFloats({std::ssize(x)}, x)}}).at("y").ToFloats();
}

TEST(Compile, OneProgramServesEveryLength) {
  const CompiledFunction steps =
      OfVector([](const Tensor& x) { return Slice(x, 0, 1, x.dim(0)) - Slice(x, 0, 0, -1); });
  EXPECT_THAT(steps.ToText(), HasSubstr("f32[n-1] = subtract"));
  EXPECT_THAT(Call(steps, {1, 4}), ElementsAre(3));
  EXPECT_THAT(Call(steps, {1, 2, 4, 8}), ElementsAre(1, 2, 4));
  EXPECT_FAILS(Call(steps, {}), "slice(f32[0]): the range");
}

TEST(Compile, ChecksInputs) {
  const CompiledFunction f = OfVector(Exp);
  const Tensor x = Tensor::FromFloats({1}, {0});
  EXPECT_FAILS(f({}), "'x' is missing");
  EXPECT_FAILS(f({{"x", x}, {"z", x}}), "no input 'z'");
  EXPECT_FAILS(f({{"x", Tensor::FromInts({1}, {0})}}), "is i64[1], and the program takes f32[1]");
}

TEST(Compile, RefusesWhatCannotBeTraced) {
  EXPECT_FAILS(OfVector([](const Tensor& x) { return Sum(x).item() > 0 ? x : -x; }),
               "no values to read on the host");
  EXPECT_FAILS(OfVector([](const Tensor& x) { return Zeros({x.dim(0).value()}); }),
               "'n' has no value while tracing");
  Tensor escaped;
  OfVector([&](const Tensor& x) { return escaped = x; });
  EXPECT_FAILS(OfVector([&](const Tensor& x) { return x + escaped; }), "another trace");
}

TEST(Compile, HoldsStateByReferenceAndAllocatesOnlyOutputs) {
  const Tensor total = Tensor::FromFloats({}, {0});
  const CompiledFunction add = OfVector([&](const Tensor& x) {
    Assign(total, total + Sum(x * x));
    return total * 2;
  });
  const TensorMap inputs = {{"x", Tensor::FromFloats({2}, {1, 2})}};
  const Tensor first = add(inputs).at("y");
  const int64_t buffers = BufferCount();
  EXPECT_EQ(add(inputs).at("y").item(), 20);
  EXPECT_EQ(BufferCount(), buffers + 1);
  EXPECT_EQ(first.item(), 10);
  EXPECT_EQ(total.item(), 10);
}

TEST(Compile, GivesEachInstructionItsRoleAndEachStepFreshGradients) {
  const Tensor w = Tensor::FromFloats({}, {2});
  w.set_requires_grad(true);
  const auto gradient = [&](const Tensor& x) {
    Backward(Sum(Abs(x) * w));
    return Gradient(w);
  };
  const CompiledFunction single = OfVector(gradient);
  EXPECT_THAT(single.ToText(), HasSubstr("abs(%x) forward"));
  EXPECT_THAT(single.ToText(), HasSubstr("{terms=1, exact=1} backward"));
  EXPECT_THAT(Call(single, {1, 2}), ElementsAre(3));
  EXPECT_THAT(Call(single, {5}), ElementsAre(5));

  const CompiledFunction merged = OfVector(gradient, {.micro_batches = 3});
  EXPECT_FAILS(Call(merged, {1}), "steps of 3 micro-batches, and the StepScope has 1");
  StepCounter steps(0);
  for (int i = 0; i < 2; ++i) {
    StepScope step(steps, 3);
    for (int j = 0; j < 3; ++j) {
      step.BeginMicroBatch(j);
      EXPECT_THAT(Call(merged, {1, 2}), ElementsAre(3 * (j + 1)));
    }
  }
}

TEST(Compile, NoMaskIsUsedTwice) {
  const CompiledFunction drop = OfVector([](const Tensor& x) { return Dropout(x, 0.5); });
  const std::vector<float> ones(64, 1);
  EXPECT_FAILS(Call(drop, ones), "StepScope");
  StepCounter steps(0);
  std::vector<float> masks[2];
  for (auto& mask : masks) {
    const StepScope step(steps);
    mask = Call(drop, ones);
    EXPECT_FAILS(Call(drop, ones), "masks of an earlier one");
  }
  EXPECT_NE(masks[0], masks[1]);
}

TEST(Compile, AReusedPlanServesItsNewLengthsEvenAfterARefusal) {
  const auto function = [](const TensorMap& in) {
    const Tensor& x = in.at("x");
    return TensorMap{{"y", Sum(Slice(x, 0, 2, x.dim(0)) * Ones({1}))}};
  };
  const CompiledFunction compiled =
      OrThrow(Compile(function, {{"x", {DType::kF32, {Dim::Named("n")}}}}));
  for (int64_t n = 2; n < 200; ++n) {
    ASSERT_THAT(Call(compiled, std::vector<float>(n, 1)), ElementsAre(n - 2));
    if (n % 70 == 0) {
      EXPECT_FAILS(Call(compiled, {1}), "does not fit");
    }
  }
}

}  // namespace
}  // namespace lockstep
