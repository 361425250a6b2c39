#include <cmath>
#include <numbers>

#include "core/testing.h"
#include "eager/hooks.h"
#include "nn/layers.h"
#include "nn/optimizer.h"
#include "ops/autodiff/autodiff.h"
#include "static/compile.h"

namespace lockstep::nn {
namespace {

using testing::ElementsAre;

struct Pair : Module {
  Pair(const Place& place, const char* first_name, const char* second_name)
      : Module(place), first(Child(first_name), 2, 2), second(Child(second_name), 2, 2) {}

  Tensor Loss(const Tensor& x) const { return Sum(second(first(x))); }

  Linear first;
  Linear second;
};

TEST(Module, InitialValuesFollowTheSeedAndTheName) {
  const Pair model(Root(1), "a", "b.0");
  std::vector<std::string> names;
  for (const Tensor& parameter : model.Parameters()) names.push_back(parameter.name());
  EXPECT_THAT(names, ElementsAre("a.weight", "a.bias", "b.0.weight", "b.0.bias"));
  const std::vector<float> values = model.first.weight().ToFloats();
  EXPECT_EQ(values, Pair(Root(1), "z", "a").second.weight().ToFloats());
  EXPECT_NE(values, Pair(Root(2), "a", "b").first.weight().ToFloats());
  EXPECT_NE(values, model.second.weight().ToFloats());
  EXPECT_FAILS(Pair(Root(1), "a", "a"), "two modules or parameters are named 'a'");
}

TEST(Module, AFrozenPartKeepsItsWeights) {
  const Pair model(Root(1), "a", "b");
  AdamW optimizer(model.Parameters(), {.weight_decay = 0.5});
  model.first.SetFrozen(true);
  const auto frozen = model.first.weight().ToFloats();
  const auto trained = model.second.weight().ToFloats();
  Backward(model.Loss(Ones({3, 2})));
  optimizer.Step();
  EXPECT_EQ(model.first.weight().ToFloats(), frozen);
  EXPECT_NE(model.second.weight().ToFloats(), trained);
  EXPECT_FAILS(optimizer.Step(), "call Backward first");
}

TEST(Optimizer, ClipsByTheGlobalNormAndCountsATiedWeightOnce) {
  const Tensor a = Zeros({1});
  const Tensor b = Zeros({1});
  a.set_requires_grad(true);
  b.set_requires_grad(true);
  Sgd optimizer({a, b, a}, {.learning_rate = 1, .max_grad_norm = 1});
  Backward(a + b * 4 + a * 2);
  EXPECT_EQ(optimizer.Step().grad_norm.item(), 5);
  EXPECT_NEAR(a.item(), -0.6, 1e-6);
  EXPECT_NEAR(b.item(), -0.8, 1e-6);
}

TEST(Optimizer, ABadGradientNamesTheWeightAndChangesNothing) {
  for (const bool compiled : {false, true}) {
    const Pair model(Root(1), "a", "b");
    AdamW optimizer(model.Parameters());
    TensorFunction step = [&](const TensorMap& in) {
      Backward(model.Loss(in.at("x")));
      return TensorMap{{"norm", optimizer.Step().grad_norm}};
    };
    if (compiled) step = OrThrow(Compile(step, {{"x", {DType::kF32, {1, 2}}}}));
    const auto before = model.second.bias().ToFloats();
    EXPECT_FAILS(step({{"x", Full({1, 2}, 1e12)}}),
                 "in 'a.weight': its gradient is not finite, or too large");
    EXPECT_EQ(model.second.bias().ToFloats(), before);
    EXPECT_TRUE(std::isfinite(step({{"x", Ones({1, 2})}}).at("norm").item()));
    EXPECT_EQ(optimizer.State()[0].item(), 1);
  }
}

// Steps against the gradient's sign, and remembers the last scaled gradient.
class SignSgd final : public Optimizer {
 public:
  SignSgd(const Tensors& weights, OptimizerOptions options)
      : Optimizer(weights, std::move(options), {"last"}) {}

 private:
  void Update(const Tensor& weight, const Tensors& slots, const UpdateScalars& scalars,
              double /*weight_decay*/) const override {
    const Tensor gradient = Gradient(weight) * scalars.gradient_scale;
    Assign(weight, weight - Where(Greater(gradient, 0), 1, -1) * scalars.learning_rate);
    Assign(slots[0], gradient);
  }
};

TEST(Optimizer, AUsersOwnReadsTheScheduledRateAndTheClipping) {
  for (const bool compiled : {false, true}) {
    const Tensor weight = Zeros({1});
    weight.set_requires_grad(true);
    SignSgd optimizer({weight},
                      {.learning_rate = 8, .schedule = ConstantSchedule(4), .max_grad_norm = 1});
    TensorFunction step = [&](const TensorMap&) {
      Backward(weight * 5);
      optimizer.Step();
      return TensorMap();
    };
    if (compiled) step = OrThrow(Compile(step, {}));
    for (int i = 0; i < 3; ++i) step({});
    EXPECT_EQ(weight.item(), -(0 + 2 + 4));
    EXPECT_NEAR(optimizer.State().back().item(), 1, 1e-6);
  }
}

TEST(Optimizer, AHookOnAWeightCannotBeCompiled) {
  const Pair model(Root(1), "a", "b");
  AddGradientHook(model.first.weight(), [](const Tensor& gradient) { return gradient; });
  const auto step = [&](const TensorMap&) {
    Backward(model.Loss(Ones({1, 2})));
    return TensorMap();
  };
  EXPECT_FAILS(OrThrow(Compile(step, {})), "hook on 'a.weight' is host code");
}

TEST(Schedule, FollowsItsFormula) {
  for (int update = 0; update <= 12; ++update) {
    const double done = std::min(1.0, (update - 2) / 8.0);
    const auto expect = [&](const Schedule& schedule, double decayed) {
      EXPECT_NEAR(schedule(Full({}, update)).item(), update < 2 ? update / 2.0 : decayed, 2e-7);
    };
    expect(ConstantSchedule(2), 1);
    expect(LinearSchedule(2, 10), 1 - done);
    expect(CosineSchedule(2, 10), (1 + std::cos(std::numbers::pi * done)) / 2);
    expect(PolynomialSchedule(2, 10, 2, 0.1), 0.9 * (1 - done) * (1 - done) + 0.1);
  }
}

}  // namespace
}  // namespace lockstep::nn
