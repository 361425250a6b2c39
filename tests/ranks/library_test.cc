// A user's own loop on several ranks, against the same loop in one process.
#include <cmath>

#include "distributed/communicator.h"
#include "ops/state/parameter.h"
#include "tests/ranks/layouts.h"
#include "tests/support/modes.h"

namespace lockstep {
namespace {

using distributed::Axis;
using distributed::Group;
using distributed::Mesh;
using distributed::MpiWorld;

constexpr int64_t kEach = 2;  // Micro-batches on a rank.

struct Loop {
  int64_t width = 40;
  bool compiled = false;
  int stage = 0;
  bool wrapped = true;
  bool manual = false;  // With no sync, and then FusedAllReduceGradients.
  bool fp16 = false;
  bool frozen = false;  // Freezes a matrix and a vector, and uses O2 with sharded masters.

  // Multiplies a global micro-batch's loss, at a step.
  std::function<double(int64_t step, int64_t micro_batch)> factor = [](int64_t, int64_t) {
    return 1;
  };
};

// One block runs twice under recompute. Returns the norms and scales, and on rank 0 all state.
std::string Train(const Loop& loop) {
  const Group data(Axis::kData);
  const int64_t micro_batches = kEach * Ranks() / data.size();
  const TestBlock model(nn::Root(loop.wrapped ? 1 + data.rank() : 1), loop.width);
  for (const Tensor& weight : model.Parameters()) {
    if (loop.frozen && (weight.name() == "up.weight" || weight.name() == "norm.bias"))
      weight.set_requires_grad(false);
  }
  nn::AdamW optimizer(model.Parameters(), {.max_grad_norm = 0.5});
  const DataParallel parallel(loop.wrapped ? model.Parameters() : Tensors(),
                              {loop.stage, loop.frozen && loop.stage > 0});
  const amp::LossScaler scaler({.initial_scale = 8});
  bool last = true;
  TensorFunction step = [&](const TensorMap& inputs) {
    const amp::AutocastScope autocast({.dtype = loop.fp16 ? DType::kF16 : DType::kF32,
                                       .level = loop.frozen ? amp::Level::kO2 : amp::Level::kO1});
    const auto block = [&](const Tensors& x) { return Tensors{model(x[0])}; };
    const Tensor loss =
        Mean(Sin(Cast(Recompute(block, Recompute(block, {inputs.at("x")}))[0], DType::kF32))) *
        inputs.at("factor");
    std::optional<NoSyncScope> no_sync;
    if (loop.manual && !loop.compiled) no_sync.emplace();
    loop.fp16 ? scaler.Backward(loss) : Backward(loss);
    if (!last) return TensorMap();
    if (loop.manual) FusedAllReduceGradients(model.Parameters(), data);
    return TensorMap{{"norm", (loop.fp16 ? optimizer.Step(scaler) : optimizer.Step()).grad_norm}};
  };
  if (loop.compiled) {
    step = OrThrow(Compile(step, {{"x", {DType::kF32, {3, loop.width}}}, {"factor", {}}},
                           {.micro_batches = micro_batches}));
  }
  std::string outcome;
  for (StepCounter steps(1); steps.done() < 2 + Ranks() * loop.fp16;) {
    StepScope scope(steps, micro_batches);
    for (int64_t i = 0; i < micro_batches; ++i) {
      scope.BeginMicroBatch(i);
      last = i + 1 == micro_batches;
      const int64_t global = data.rank() * micro_batches + i;
      const TensorMap outputs = step({{"x", Wave({3, loop.width}, static_cast<double>(global))},
                                      {"factor", Full({}, loop.factor(steps.done() - 1, global))}});
      if (last) outcome += BytesIn({outputs.at("norm")}) + BytesIn(scaler.State());
    }
  }
  for (const Tensors& list : {model.Parameters(), optimizer.State()}) {
    for (const auto& [name, whole] : GatherModel(list))
      outcome += Rank() == 0 ? BytesIn({whole}) : "";
  }
  return outcome;
}

void ExpectAsOneProcess(const Loop& loop, int sharding_degree = 0) {
  const std::string expected = Train(loop);
  const Mesh mesh(MpiWorld(), {.sharding_degree = sharding_degree, .timeout_seconds = 60});
  EXPECT_TRUE(Train(loop) == expected)
      << "stage " << loop.stage << " of degree " << sharding_degree;
}

IN_BOTH_MODES(Parallel);

TEST_P(Parallel, EachStageGivesOneProcesssBytesOnWeightsOfSeveralBuckets) {
  for (int stage = 0; stage <= 3; ++stage) {
    ExpectAsOneProcess({.width = 801, .compiled = GetParam(), .stage = stage});
    if (Ranks() == 4) ExpectAsOneProcess({.compiled = GetParam(), .stage = stage}, 2);
  }
}

TEST_P(Parallel, FrozenWeightsGiveOneProcesssBytesAtEachStage) {
  for (int stage = 0; stage <= 3; ++stage) {
    for (const bool fp16 : {false, true})
      ExpectAsOneProcess({.compiled = GetParam(), .stage = stage, .fp16 = fp16, .frozen = true});
  }
}

TEST_P(Parallel, EachStageLeavesARankOnlyItsShards) {
  const Mesh mesh(MpiWorld());
  const int64_t size = int64_t{1024} * Ranks();
  for (int stage = 0; stage <= 3; ++stage) {
    const nn::Embedding table(nn::Root(1), size, 1);
    nn::Parallelize(table, {.data = {.sharding_stage = stage}});
    nn::AdamW optimizer(table.Parameters());
    const TensorFunction step = [&](const TensorMap&) {
      Backward(Sum(table(Arange(3))));
      optimizer.Step();
      return TensorMap();
    };
    const auto held = [](const Tensor& x) { return NumElements(HeldPart(x).shape()).value(); };
    if (GetParam()) {
      EXPECT_THAT(OrThrow(Compile(step, {})).ToText(),
                  testing::ContainsRegex(stage >= 2 ? "@weight.gradient.shard: ...\\[1024\\]"
                                                    : "!@weight.gradient,"));
    } else {
      step({});
      EXPECT_EQ(held(ParameterOf(table.weight()).gradient.sum), stage >= 2 ? 1024 : size);
    }
    EXPECT_EQ(held(optimizer.State().back()), stage >= 1 ? 1024 : size);
    EXPECT_EQ(held(table.weight()), stage == 3 ? 1024 : size);
  }
}

TEST_P(Parallel, TheManualCallGivesTheSameBytesWithOrWithoutTheWrapper) {
  for (const bool wrapped : {false, true})
    ExpectAsOneProcess({.compiled = GetParam(), .wrapped = wrapped, .manual = true});
  const Mesh mesh(MpiWorld());
  EXPECT_FAILS(Train({.compiled = GetParam(), .wrapped = false}), "is this rank's alone");
}

TEST_P(Parallel, EveryShardSeesAGradientThatOnlyRankOnesLastMicroBatchHas) {
  const auto only = [](int64_t, int64_t micro_batch) { return micro_batch == 2 * kEach - 1; };
  for (int stage = 0; stage <= 3; ++stage)
    ExpectAsOneProcess({.compiled = GetParam(), .stage = stage, .factor = only});
}

TEST_P(Parallel, AnOverflowOnAnyRankSkipsTheStepOnAll) {
  const auto in_turn = [](int64_t step, int64_t micro_batch) {
    return micro_batch == (step - 1) * kEach ? HUGE_VAL : 1;
  };
  for (int stage = 0; stage <= 3; ++stage) {
    ExpectAsOneProcess({.compiled = GetParam(), .stage = stage, .fp16 = true, .factor = in_turn});
  }
}

TEST_P(Parallel, TheNormCountsAGradientThatOnlyTheLastShardHasOnce) {
  const Mesh mesh(MpiWorld());
  for (int stage = 0; stage <= 3; ++stage) {
    const int64_t size = int64_t{1024} * Ranks();
    const nn::Embedding table(nn::Root(1), size, 1);
    const DataParallel parallel(table.Parameters(), {.sharding_stage = stage});
    nn::Sgd optimizer(table.Parameters());
    const TensorFunction step = Runnable([&](const TensorMap&) {
      Backward(Sum(table(Full({}, static_cast<double>(size - 1), DType::kI64))));
      return TensorMap{{"norm", optimizer.Step().grad_norm}};
    });
    EXPECT_EQ(step({}).at("norm").item(), Ranks());
  }
}

TEST(EagerRanks, AWeightThatOnlyOneRankUsesGetsItsGradientOrAnErrorThatNamesTheRanks) {
  const Mesh mesh(MpiWorld());
  for (int stage = 0; stage <= 2; ++stage) {
    const nn::Linear layer(nn::Root(1), 1, 1, {.initializer = nn::Constant(0)});
    const DataParallel parallel(layer.Parameters(), {.sharding_stage = stage});
    nn::Sgd optimizer(layer.Parameters(), {.learning_rate = 1});
    const auto backward = [&] { Backward(Sum(Rank() == 1 ? layer(Ones({1})) : layer.bias())); };
    if (stage == 2) {
      EXPECT_THAT(FailureOf(backward),
                  testing::ContainsRegex("out of step: .*rank 1 is scattering the gradient of"));
      continue;
    }
    backward();
    backward();  // After a reduction, which must not count twice.
    optimizer.Step();
    EXPECT_EQ(layer.weight().item(), -2);
    EXPECT_EQ(layer.bias().item(), -2 * Ranks());
  }
}

TEST(EagerRanks, APendingGradientCannotBeSharded) {
  const Mesh mesh(MpiWorld());
  const nn::Linear layer(nn::Root(1), 2, 2);
  Backward(Sum(layer(Ones({1, 2}))));
  EXPECT_FAILS(DataParallel(layer.Parameters(), {.sharding_stage = 2}), "'weight' has a gradient");
}

TEST(EagerRanks, ASplitWeightSaysHowToReadIt) {
  const Mesh mesh(MpiWorld());
  const nn::Linear layer(nn::Root(1), 2, 2);
  const DataParallel parallel(layer.Parameters(), {.sharding_stage = 3});
  EXPECT_FAILS(layer.weight().ToFloats(), "read it with GatherWeight");
  EXPECT_FAILS(DataParallel(layer.Parameters()), "already taken 'weight'");
}

}  // namespace
}  // namespace lockstep
