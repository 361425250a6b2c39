// LoRA on a module tree of one's own.
#include "tests/support/modes.h"

namespace lockstep {
namespace {

using testing::ElementsAre;

class TwoBlocks : public nn::Module {
 public:
  explicit TwoBlocks(uint64_t seed = 1) : Module(nn::Root(seed)) {}

  Tensor operator()(const Tensor& x) const {
    const Tensor hidden = AsBlock([&] { return first_(x); });
    return out_(AsBlock([&] { return second_(hidden); }));
  }

 private:
  TestBlock first_{Child("first"), 4};
  TestBlock second_{Child("second"), 4};
  nn::Linear out_{Child("out"), 4, 2, {.is_output = true}};
};

std::vector<std::string> NamesOf(const Tensors& weights) {
  std::vector<std::string> names;
  for (const Tensor& weight : weights) names.push_back(weight.name());
  return names;
}

std::string OutputOf(const TwoBlocks& model) {
  StepCounter steps(/*seed=*/1);
  const StepScope step(steps);
  return BytesIn({model(Wave({3, 4}))});
}

void TrainBriefly(const TwoBlocks& model, bool compiled) {
  nn::AdamW optimizer(model.TrainableParameters(), {.learning_rate = 0.1});
  TensorFunction train = [&](const TensorMap& inputs) {
    Backward(Mean(Exp(model(inputs.at("x")))));
    optimizer.Step();
    return TensorMap();
  };
  const Tensor x = Wave({3, 4});
  if (compiled) train = OrThrow(Compile(train, {{"x", x.type()}}));
  for (StepCounter steps(/*seed=*/1); steps.done() < 3;) {
    const StepScope step(steps);
    train({{"x", x}});
  }
}

TEST(AddLora, AdaptsTheNamedLayersAndFreezesTheRest) {
  const TwoBlocks model;
  nn::AddLora(model, {.rank = 3, .targets = {"second.up"}, .train_whole = {"out"}});
  const Tensors trained = model.TrainableParameters();
  EXPECT_THAT(NamesOf(trained), ElementsAre("second.up.lora_A.weight", "second.up.lora_B.weight",
                                            "out.weight", "out.bias"));
  EXPECT_EQ(trained[0].shape(), Shape({3, 4}));
  EXPECT_EQ(trained[1].shape(), Shape({8, 3}));
  EXPECT_LE(Max(Abs(trained[0])).item(), 0.5);
  EXPECT_EQ(OutputOf(model), OutputOf(TwoBlocks()));
}

TEST(AddLora, AllLinearLeavesOutTheOutputLayer) {
  const TwoBlocks model;
  nn::AddLora(model, {.targets = {nn::kAllLinear}});
  EXPECT_THAT(NamesOf(model.TrainableParameters()),
              AllOf(testing::SizeIs(8), Each(Not(testing::StartsWith("out")))));
}

TEST(AddLora, InitialValuesFollowFromTheSeedAndThePath) {
  const auto last_a = [](uint64_t seed, const char* target) {
    const TwoBlocks model(seed);
    nn::AddLora(model, {.targets = {target}});
    return BytesIn({model.TrainableParameters().end()[-2]});
  };
  EXPECT_EQ(last_a(1, "second.down"), last_a(1, nn::kAllLinear));
  EXPECT_NE(last_a(1, "second.down"), last_a(2, "second.down"));
  EXPECT_NE(last_a(1, "second.down"), last_a(1, "first.down"));
}

TEST(AddLora, ARefusalChangesNothing) {
  const TwoBlocks model;
  EXPECT_FAILS(nn::AddLora(model), "the linear layers are down, out, up");
  EXPECT_FAILS(nn::AddLora(model, {.targets = {"up", "own"}}), "'own' matches no layer");
  EXPECT_FAILS(nn::AddLora(model, {.targets = {"up", "norm"}}), "'first.norm' is not a linear");
  EXPECT_FAILS(nn::AddLora(model, {.targets = {"up"}, .train_whole = {"weight"}}), "no module");
  EXPECT_FAILS(nn::AddLora(model, {.rank = 0, .targets = {"up"}}), "rank must be from 1");
  EXPECT_EQ(NamesOf(model.TrainableParameters()), NamesOf(TwoBlocks().Parameters()));
  nn::AddLora(model, {.targets = {"up"}});
  EXPECT_FAILS(nn::AddLora(model, {.targets = {"down"}}), "already has a LoRA adapter");
}

TEST(AddLora, TrainsAlikeInBothModesAndUnderRecomputeAndCanBeSwitchedOff) {
  std::set<std::string> results;
  for (const bool compiled : {false, true}) {
    for (const bool recompute : {false, true}) {
      const TwoBlocks model;
      nn::AddLora(model, {.rank = 2, .dropout = 0.3, .targets = {"up", "down"}});
      model.SetRecompute(recompute);
      TrainBriefly(model, compiled);
      results.insert(BytesIn(model.Parameters()));
      // The first block's input needs no gradient, and its adapter still gets one.
      EXPECT_GT(Max(Abs(model.TrainableParameters()[1])).item(), 0);
      EXPECT_NE(OutputOf(model), OutputOf(TwoBlocks()));
      nn::SetLoraEnabled(model, false);
      EXPECT_EQ(OutputOf(model), OutputOf(TwoBlocks()));
    }
  }
  EXPECT_EQ(results.size(), 1);
}

}  // namespace
}  // namespace lockstep
