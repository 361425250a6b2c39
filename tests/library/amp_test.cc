// Autocast, copies of weights and the loss scaler as library calls, in both modes.
#include <cmath>

#include "tests/support/modes.h"

namespace lockstep {
namespace {

using testing::Each;
using testing::ElementsAre;

IN_BOTH_MODES(Amp);

TEST_P(Amp, EachKindOfOpGetsItsDType) {
  const nn::Embedding table(nn::Root(1), 3, 4);
  const nn::Linear linear(nn::Root(1), 4, 4);
  const nn::LayerNorm norm(nn::Root(1), 4);
  const auto dtypes = [&](const amp::AutocastOptions& options) {
    const TensorFunction forward = Runnable([&](const TensorMap&) {
      const amp::AutocastScope autocast(options);
      const Tensor rows = table(Arange(2));
      const Tensor y = linear(rows);
      return TensorMap{{"embedding", rows}, {"gelu", GeluTanh(y * 0.1)}, {"linear", y},
                       {"norm", norm(y)},   {"residual", rows + y},      {"softmax", Softmax(y)},
                       {"sum", Sum(y)}};
    });
    std::string narrow;
    for (const auto& [name, output] : forward({}))
      narrow += output.dtype() == DType::kF32 ? "" : name + " ";
    return narrow;
  };
  EXPECT_EQ(dtypes({.dtype = DType::kF32}), "");
  EXPECT_EQ(dtypes({}), "gelu linear norm ");
  EXPECT_EQ(dtypes({.level = amp::Level::kO2}), "embedding gelu linear norm residual ");
  EXPECT_EQ(
      dtypes(
          {.dtype = DType::kF16, .white_list = {"softmax"}, .black_list = {"gelu", "layer_norm"}}),
      "linear softmax ");
  EXPECT_FAILS(dtypes({.white_list = {"sofmax"}}), "did you mean 'softmax'");
  EXPECT_FAILS(dtypes({.white_list = {"norm"}, .black_list = {"layer_norm"}}), "both cast lists");
}

TEST_P(Amp, AFunctionsBackwardRunsUnderItsForwardsCasts) {
  const nn::Linear layer(nn::Root(1), 2, 2);
  const Function product{.name = "product",
                         .forward =
                             [](FunctionContext& context, const Tensors& in) {
                               context.saved = in;
                               return Tensors{MatMul(in[0], in[1])};
                             },
                         .backward =
                             [](const FunctionContext& context, const Tensors& dy) {
                               return Tensors{Tensor(), MatMul(Transpose(context.saved[0]), dy[0])};
                             }};
  const TensorFunction step = Runnable([&](const TensorMap&) {
    const amp::AutocastScope autocast;
    Backward(Sum(product({Full({1, 2}, 1 + 0x1p-12), layer.weight()})[0]));
    return TensorMap{{"gradient", Gradient(layer.weight())}};
  });
  EXPECT_THAT(step({}).at("gradient").ToFloats(), Each(1));
}

TEST_P(Amp, ACopyFollowsItsWeightWhoeverWritesIt) {
  const nn::Linear layer(nn::Root(1), 1, 1, {.bias = false, .initializer = nn::Constant(2)});
  nn::Sgd optimizer(layer.Parameters(), {.learning_rate = 0.5});
  const auto function = [&](bool trains) {
    return Runnable([&, trains](const TensorMap&) {
      const amp::AutocastScope autocast({.keep_weight_copies = true});
      const Tensor y = Sum(layer(Ones({1})));
      if (trains) {
        Backward(y);
        optimizer.Step();
      }
      return TensorMap{{"y", y}};
    });
  };
  const TensorFunction train = function(true);
  const TensorFunction read = function(false);
  EXPECT_EQ(train({}).at("y").item(), 2);
  EXPECT_EQ(read({}).at("y").item(), 1.5);
  Assign(layer.weight().Detach(), Full({1, 1}, 8));
  EXPECT_EQ(train({}).at("y").item(), 8);
  EXPECT_EQ(train({}).at("y").item(), 7.5);
}

TEST_P(Amp, SmallTermsSurviveInBf16) {
  const nn::Linear layer(nn::Root(1), 1, 1, {.bias = false});
  const TensorFunction step = Runnable(
      [&](const TensorMap& inputs) {
        const amp::AutocastScope autocast({.level = amp::Level::kO2});
        Backward(Sum(layer(inputs.at("x"))));
        return TensorMap{{"gradient", Gradient(layer.weight())}};
      },
      {{"x", Ones({1})}}, {.micro_batches = 513});
  StepCounter steps(1);
  StepScope scope(steps, 513);
  float gradient = 0;
  for (int i = 0; i < 513; ++i) {
    scope.BeginMicroBatch(i);
    gradient = step({{"x", Full({1}, i == 0 ? 1 : 0x1p-9)}}).at("gradient").item();
  }
  EXPECT_EQ(gradient, 2);
  EXPECT_EQ(Sum(Concat({Ones({1}, DType::kBF16), Full({512}, 0x1p-9, DType::kBF16)}, 0)).item(), 2);
}

TEST_P(Amp, AFullyMaskedRowGivesNoNan) {
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    const TensorFunction masked = Runnable([&](const TensorMap&) {
      const Tensor x = Cast(Wave({2, 1, 1, 3}), dtype);
      x.set_requires_grad(true);
      const Tensor hidden = Equal(Reshape(Arange(2), {2, 1, 1, 1}), 0);
      const Tensor y = Softmax(x + Cast(hidden, dtype) * -1e9) + Softmax(Where(hidden, -1e9, x)) +
                       Attention(x, x, x, {.key_mask = Reshape(Equal(hidden, 0), {2, 1})});
      return TensorMap{{"y", y}, {"dx", Gradients(Sum(y * y), {x})[0]}};
    });
    for (const auto& [name, output] : masked({})) {
      EXPECT_THAT(output.ToFloats(), Each(testing::Truly([](float v) { return std::isfinite(v); })))
          << name;
    }
  }
}

class Scaled : public InBothModes {
 protected:
  // The gradient is `x`, and passes through fp16.
  TensorMap Step(double x) {
    if (!step_) {
      step_ = Runnable(
          [this](const TensorMap& inputs) {
            const amp::AutocastScope autocast({.dtype = DType::kF16, .level = amp::Level::kO2});
            scaler_.Backward(Sum(layer_(Ones({1}))) * inputs.at("x"));
            const nn::StepReport report = optimizer_.Step(scaler_);
            return TensorMap{{"norm", report.grad_norm},
                             {"rate", report.learning_rate},
                             {"scale", report.loss_scale},
                             {"skipped", report.skipped}};
          },
          {{"x", Ones({})}});
    }
    return step_({{"x", Full({}, x)}});
  }

  std::string State() const { return BytesIn(optimizer_.State()) + BytesIn(layer_.Parameters()); }

 private:
  nn::Linear layer_{nn::Root(1), 1, 1, {.bias = false}};
  nn::AdamW optimizer_{layer_.Parameters(),
                       {.schedule = nn::LinearSchedule(0, 10000), .weight_decay = 0.1}};
  amp::LossScaler scaler_;
  TensorFunction step_;
};
INSTANTIATE_TEST_SUITE_P(Modes, Scaled, testing::Bool());

TEST_P(Scaled, AGradientBelowFp16sRangeSurvives) {
  EXPECT_EQ(Step(0x1p-30).at("norm").item(), 0x1p-30);
}

TEST_P(Scaled, AnOverflowHalvesTheScaleAndChangesNothingElse) {
  Step(1);
  const std::string before = State();
  const TensorMap skipped = Step(2);
  EXPECT_EQ(State(), before);
  const TensorMap next = Step(2);
  EXPECT_NE(State(), before);
  const auto both = [&](const char* name) {
    return std::vector{skipped.at(name).item(), next.at(name).item()};
  };
  EXPECT_THAT(both("skipped"), ElementsAre(1, 0));
  EXPECT_THAT(both("scale"), ElementsAre(32768, 16384));
  EXPECT_THAT(both("norm"), ElementsAre(HUGE_VALF, 2));
  EXPECT_EQ(both("rate")[0], both("rate")[1]);
}

TEST_P(Scaled, TheScaleDoublesAfter2000GoodStepsInARow) {
  Step(0.1);
  Step(NAN);
  for (int i = 0; i < 2000; ++i) ASSERT_EQ(Step(0.1).at("scale").item(), 16384);
  EXPECT_EQ(Step(0.1).at("scale").item(), 32768);
}

TEST_P(Scaled, EndlessOverflowsAndGradientsPastTheRangeStop) {
  for (int i = 0; i < 25; ++i) Step(NAN);
  EXPECT_FAILS(Step(NAN), "every step is skipped");
  EXPECT_FAILS(Step(0x1p24), "in 'weight': its gradient is not finite, or too large");
}

}  // namespace
}  // namespace lockstep
