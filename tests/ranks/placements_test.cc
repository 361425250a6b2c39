// Placement rules: under tensor parallelism an op gives one process's values and gradients, or
// refuses.
#include "distributed/communicator.h"
#include "ops/autodiff/rule.h"
#include "ops/placement/redistribute.h"
#include "ops/placement/token_runs.h"
#include "ops/state/parameter.h"
#include "ops/state/weight_copy.h"
#include "parallel/expert_ranks.h"
#include "tests/ranks/sharded_graphs.h"

namespace lockstep {
namespace {

int WorldSize() { return distributed::MpiWorld()->size(); }

class TensorRanks : public testing::Test {
 private:
  distributed::Mesh mesh_{distributed::MpiWorld(),
                          {.tensor_degree = WorldSize(), .timeout_seconds = 60}};
};

void ExpectAsOnOneRank(const TensorMap& sharded, const TensorMap& whole) {
  ASSERT_EQ(sharded.size(), whole.size());
  for (const auto& [name, expected] : whole) {
    const Tensor actual = Replicate(sharded.at(name));
    ASSERT_EQ(absl::StrCat(actual.type()), absl::StrCat(expected.type())) << name;
    const float tolerance = 1e-4F * (1 + Max(Abs(expected)).item());
    EXPECT_THAT(actual.ToFloats(),
                testing::Pointwise(testing::FloatNear(tolerance), expected.ToFloats()))
        << name;
  }
}

// Checks both modes against one process, and against each other. Returns the program's text.
std::string ExpectBothModesAsOnOneRank(const TensorFunction& sharded, const TensorFunction& whole) {
  const CompiledFunction compiled = OrThrow(Compile(sharded, {}));
  const TensorMap expected = Call(whole, {});
  const TensorMap eager = Call(sharded, {});
  const TensorMap traced = Call(compiled, {});
  ExpectAsOnOneRank(eager, expected);
  ExpectAsOnOneRank(traced, expected);
  for (const auto& [name, value] : eager)
    EXPECT_TRUE(value.bytes() == traced.at(name).bytes()) << name;
  return compiled.ToText();
}

// The ops that only the built-in models call, with heads and a vocabulary that ranks divide.
class BuiltInOps : public nn::Module {
 public:
  BuiltInOps(bool sharded, bool frozen_words) : Module(nn::Root(1)) {
    words_.SetFrozen(frozen_words);
    if (sharded)
      nn::DivideWeights(
          Parameters(),
          {{"in.weight", 0, 12}, {"out.weight", 1, 12}, {"words.weight", 0}, {"words.bias", 0}});
  }

  TensorMap operator()(const TensorMap& /*inputs*/) const {
    const UnpaddedRows rows{Arange(2) * 3, 3};
    const UnpaddedScope scope(rows);
    const Tensor wide = in_(Wave({1, 5, 3}));
    const Tensor heads = Reshape(wide, {1, 5, wide.dim(2).value() / 2, 2});
    const Tensor turned = Rotate(heads, Wave({5, 1}, 1), Wave({5, 1}), false);
    const Tensor mixed = Reshape(
        UnpaddedAttention(turned, turned, heads, {.dropout = 0.25}, rows, rows), {1, 5, -1});
    const Tensor x = Reshape(out_(Dropout(Gated(Silu, mixed, wide), 0.25)), {5, 3});
    const TokenScores scores = LinearCrossEntropy(x, {words_.weight(), words_.bias()},
                                                  Arange(5) * 7, {.classes = 4, .predicts = true});
    Backward(Sum(scores.losses));
    TensorMap outputs = {{"losses", scores.losses},
                         {"predictions", Cast(scores.predictions, DType::kF32)}};
    for (const Tensor& weight : TrainableParameters()) {
      outputs[weight.name()] = Gradient(weight);
      ClearGradient(weight);
    }
    return outputs;
  }

 private:
  nn::Linear in_{Child("in"), 3, 24, {.bias = false}};
  nn::Linear out_{Child("out"), 24, 3};
  nn::Linear words_{Child("words"), 3, 33};
};

TEST_F(TensorRanks, RandomGraphsGiveOneRanksValuesAndGradientsOrAreRefused) {
  ShardedGraph::Counts counts;
  std::string programs;
  for (const bool frozen : {false, true})
    programs += ExpectBothModesAsOnOneRank(BuiltInOps(true, frozen), BuiltInOps(false, frozen));
  // Two ranks run enough graphs to meet every op. More ranks are slower, and run fewer, other ones.
  const bool thorough = WorldSize() == 2;
  const int64_t first = int64_t{1000} * (WorldSize() - 2);
  const int64_t end = first + Setting("TRIALS", thorough ? 100 : 25);
  for (int64_t trial = first; trial < end && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    StepCounter steps(1);
    const StepScope step(steps);
    const ShardedGraph graph(trial, counts);
    programs += ExpectBothModesAsOnOneRank([&](const TensorMap&) { return graph.Run(true); },
                                           [&](const TensorMap&) { return graph.Run(false); });
  }
  int accepted = 0;
  int refused = 0;
  for (const auto& [name, count] : counts.accepted) accepted += count;
  for (const auto& [name, count] : counts.refused) refused += count;
  EXPECT_GT(accepted, 2 * refused);
  EXPECT_GT(refused, 0);
  RecordProperty("steps", absl::StrCat(accepted, " accepted, ", refused, " refused"));
  if (!thorough) return;
  for (const auto& [name, count] : counts.refused)
    EXPECT_GT(counts.accepted[name], 0) << name << " never took a sharded operand";
  // The graphs are in fp32, and never cast a weight to 16 bits. An encoded weight is placed as a
  // plain one is, before its op is chosen. Two ranks gather the logits of a cross-entropy.
  // Only the built-in models divide their tokens.
  for (const OpDef* op : AllOps()) {
    if (FindGradientRule(op->name) == nullptr || op == &CastWeightOp() ||
        op->name == "encoded_linear" || op->name == "sharded_cross_entropy" ||
        op->name == "swap_parts" || op->name == "take_part")
      continue;
    EXPECT_TRUE(HasOp(programs, op->name)) << op->name;
  }
}

// Attention with a norm over each head, a gain that all features share, and a joint projection.
class NormedHeads : public nn::Module {
 public:
  NormedHeads(int64_t heads, const nn::TensorPlan& plan) : Module(nn::Root(1)), heads_(heads) {
    nn::DivideWeights(Parameters(), plan);
  }

  TensorMap operator()(const TensorMap& /*inputs*/) const {
    const Tensor joint = in_(Wave({2, 3, 5})) * gain_;
    const Tensor all = Reshape(joint, {2, 3, joint.dim(2).value() / 4, 4});
    const Tensors qkv = Split(all, 2, Shape(3, all.dim(2).value() / 3));
    const Tensor mixed = Attention(query_norm_(qkv[0]), key_norm_(qkv[1]), Dropout(qkv[2], 0.25));
    TensorMap outputs = {{"y", out_(Reshape(mixed, {2, 3, -1}))}};
    Backward(Sum(Sin(outputs["y"])));
    for (const Tensor& weight : Parameters()) {
      outputs[weight.name()] = Gradient(weight);
      ClearGradient(weight);
    }
    return outputs;
  }

 private:
  int64_t heads_;
  nn::Linear in_{Child("in"), 5, 3 * heads_ * 4};
  Tensor gain_ = AddParameter("gain", {1}, nn::Constant(1.5));
  nn::RmsNorm query_norm_{Child("query_norm"), 4};
  nn::LayerNorm key_norm_{Child("key_norm"), 4};
  nn::Linear out_{Child("out"), heads_ * 4, 5};
};

TEST_F(TensorRanks, ReplicatedWeightsAmongShardedHeadsGetTheWholeGradient) {
  for (const int64_t heads : {WorldSize(), 2 * WorldSize()}) {
    for (const int64_t named : {heads, int64_t{0}}) {
      SCOPED_TRACE(absl::StrCat(heads, " heads, of which the cuts name ", named));
      ExpectBothModesAsOnOneRank(NormedHeads(heads, {{"in.weight", 0, named, 3},
                                                     {"in.bias", 0, named, 3},
                                                     {"out.weight", 1, named}}),
                                 NormedHeads(heads, {}));
    }
  }
}

// [12, 2], with its rows sharded or not.
Tensor TableOfRows(bool sharded) {
  const Tensor weight = nn::Embedding(nn::Root(1), 12, 2).weight();
  if (sharded) nn::DivideWeights({weight}, {{"weight", 0}});
  return weight;
}

TEST_F(TensorRanks, HooksAndAssignedStateAreShardedAsTheirValues) {
  const auto run = [](const Tensor& weight) {
    const Tensor average = Zeros(weight.shape());
    Assign(average, weight.Detach() * 0.5);
    const Tensor y = Sin(weight);
    AddGradientHook(y, [](const Tensor& dy) { return dy / Sqrt(Sum(dy * dy)); });
    return TensorMap{{"mean", Mean(average)}, {"gradient", Gradients(Sum(y * y), {weight})[0]}};
  };
  ExpectAsOnOneRank(run(TableOfRows(true)), run(TableOfRows(false)));
}

TEST_F(TensorRanks, ACompiledFunctionTakesAShardOnlyWhereItMeetsOne) {
  const Tensor weight = TableOfRows(true).Detach();
  const auto run = [&](const std::function<Tensor(const Tensor&)>& f) {
    const auto named = [&](const TensorMap& in) { return TensorMap{{"y", f(in.at("x"))}}; };
    return OrThrow(Compile(named, {{"x", weight.type()}}))({{"x", weight}});
  };
  const Tensor whole = TableOfRows(false);
  ExpectAsOnOneRank(run([&](const Tensor& past) { return Concat({Sin(past), weight}, 1); }),
                    {{"y", Concat({Sin(whole), whole}, 1)}});
  EXPECT_FAILS(run([](const Tensor& x) { return Sum(x); }), "needs all of the input 'x'");
}

TEST_F(TensorRanks, WhatNoRuleCoversIsRefusedWithTheReason) {
  static const CustomOp kCopy(
      "copy", [](const std::vector<TensorType>& in) { return in; },
      [](const std::vector<HostArray>& in, const std::vector<HostArray>& out) {
        std::ranges::copy(in[0].as<float>(), out[0].as<float>().begin());
      });
  const Tensor weight = TableOfRows(true);
  EXPECT_FAILS(kCopy({weight}), "(axis 0 of input 0 is sharded), and a custom op takes only");
  EXPECT_FAILS(ApplyAll(FindOp("norm_weight_grad"), {weight, weight, weight}),
               "this op takes only replicated inputs");
  EXPECT_FAILS(weight * BroadcastTo(Sum(weight), weight.shape()), "must have the whole length, 12");
  EXPECT_FAILS(Assign(Zeros({12, 2}), weight.Detach()), "the target is replicated");
  const nn::Linear heads(nn::Root(1), 1, 48);
  nn::DivideWeights(heads.Parameters(), {{"bias", 0, WorldSize()}});
  EXPECT_FAILS(Reshape(heads.bias(), {WorldSize(), -1}), "would cut each head apart");
  const nn::Linear one_each(nn::Root(1), 1, WorldSize());
  nn::DivideWeights(one_each.Parameters(), {{"bias", 0}});
  EXPECT_FAILS(Backward(Sin(one_each.bias())), "the loss (f32[1]) is sharded");
  const Function leaks{
      .name = "leaks",
      .forward = [](FunctionContext&, In in) { return in; },
      .backward = [&](const FunctionContext&, In) { return Tensors{one_each.bias()}; }};
  EXPECT_FAILS(Backward(leaks({Reshape(Sum(weight), {1})})[0]), "shard otherwise than its value");
}

TEST_F(TensorRanks, AReshapeToTheWholeWidthIsRefused) {
  const nn::Linear up(nn::Root(1), 1, 12);
  nn::DivideWeights(up.Parameters(), {{"weight", 0}, {"bias", 0}});
  const Tensor h = up(Ones({4, 3, 1}));
  EXPECT_FAILS(Reshape(h, {-1, 12}), "a rank has only a part of that length");
  EXPECT_FAILS(Reshape(h, {-1, 12, 1}), "a rank has only a part of that length");
  EXPECT_EQ(Replicate(Reshape(h, {-1, h.dim(-1)})).shape(), (Shape{12, 12}));
}

TEST_F(TensorRanks, WhatWasComputedOrCompiledBeforeTheCutsIsRefused) {
  const nn::Linear up(nn::Root(1), 1, 12);
  const TensorFunction forward = [&](const TensorMap&) {
    return TensorMap{{"loss", Sum(up(Ones({2, 1})))}};
  };
  const CompiledFunction early = OrThrow(Compile(forward, {}));
  const Tensor loss = forward({}).at("loss");
  nn::DivideWeights(up.Parameters(), {{"weight", 0}, {"bias", 0}});
  EXPECT_FAILS(early({}), "compile after Parallelize");
  EXPECT_FAILS(Backward(loss), "before it was cut among the tensor ranks");
}

// One step of a model whose first and last stage share a table. Returns all weights on rank 0.
std::vector<float> WeightsAfterAStep(int sharding_stage, bool compiled, std::string& programs) {
  struct Tied : nn::Module {
    Tied() : Module(nn::Root(1)) {}
    nn::Embedding table{Child("table"), 12, 4};
    nn::Linear up{Child("up"), 4, 12};
    Tensor gain = AddParameter("gain", {1}, nn::Constant(1.5));
    nn::Linear down{Child("down"), 12, 4};
  } model;
  const TensorFunction forward = [&](const TensorMap&) {
    const SharedRuns runs = DivideTokens(distributed::Axis::kContext, 0, 5);
    Tensor x = TakeRun(model.table(Arange(5)), runs);
    {
      const TokenRunScope scope(runs);
      x = model.up(x);
    }
    const Tensor logits =
        Linear(model.down(GatherRuns(x, runs) * model.gain), model.table.weight());
    const int copies = distributed::Group(distributed::Axis::kData).size();
    return TensorMap{{"loss", Mean(CrossEntropy(logits, 10 - Arange(5))) / copies}};
  };
  AssignStages(model.Parameters(), forward, {});
  nn::DivideWeights(model.Parameters(),
                    {{"table.weight", 0}, {"up.weight", 0}, {"up.bias", 0}, {"down.weight", 1}});
  const DataParallel parallel(model.Parameters(), {.sharding_stage = sharding_stage});
  nn::Sgd optimizer(model.Parameters(), {.learning_rate = 1, .max_grad_norm = 0.5});
  TensorFunction step = [&](const TensorMap& inputs) {
    TensorMap outputs = forward(inputs);
    Backward(outputs["loss"]);
    optimizer.Step();
    return outputs;
  };
  if (compiled) {
    const CompiledFunction program = OrThrow(Compile(step, {}));
    programs += program.ToText();
    step = program;
  }
  Call(step, {});
  std::vector<float> values;
  for (const auto& [name, weight] : GatherModel(model.Parameters()))
    std::ranges::copy(weight.ToFloats(), std::back_inserter(values));
  return values;
}

// The same for a layer with one expert for each rank of the job.
std::vector<float> ExpertsAfterAStep(std::string& programs) {
  Tensors weights;
  for (int i = 0; i < 3 * WorldSize(); ++i) {
    const nn::Linear layer(nn::Root(i), 4, 4, {.bias = false});
    Parameter& parameter = MutableParameterOf(weights.emplace_back(layer.weight()));
    parameter.name = absl::StrCat("expert.", i);
    parameter.expert = {i / 3, WorldSize()};
  }
  const nn::Linear router(nn::Root(1), 4, WorldSize(), {.bias = false});
  weights.push_back(router.weight());
  const DataParallel parallel(SpreadExperts(weights));
  ExpertSet held{.activation = Silu};
  std::copy_if(weights.begin(), weights.end() - 1, std::back_inserter(held.weights),
               [](const Tensor& weight) { return ParameterOf(weight).placement.IsHeld(); });
  nn::Sgd optimizer(weights, {.learning_rate = 1});
  const CompiledFunction step = OrThrow(Compile(
      [&](const TensorMap&) {
        const Tensor x = Weights({5, 4});
        const Tensor scores = Softmax(router(x));
        const Routes routes = Route(scores, 2);
        const Tensor loss = Sum(MixExperts(x, Gather(scores, 1, routes.choices), routes, held));
        Backward(loss / distributed::Group(distributed::Axis::kData).size());
        return TensorMap{{"loss", loss}, {"norm", optimizer.Step().grad_norm}};
      },
      {}));
  programs += step.ToText();
  std::vector<float> values = step({}).at("norm").ToFloats();
  for (const auto& [name, weight] : GatherModel(weights))
    std::ranges::copy(weight.ToFloats(), std::back_inserter(values));
  return values;
}

// The other half of the test Ops.EveryOpHasACase.
TEST(OpsOfSeveralRanks, EachRunsInAStepThatMatchesOneProcess) {
  std::string programs;
  const std::vector<float> expected = WeightsAfterAStep(0, false, programs);
  std::vector<std::pair<distributed::MeshOptions, int>> layouts = {
      {{.pipeline_degree = WorldSize()}, 0},
      {{.tensor_degree = WorldSize()}, 0},
      {{.context_degree = WorldSize()}, 0}};
  for (int stage = 0; stage <= 3; ++stage)
    layouts.push_back({{.tensor_degree = WorldSize() == 4 ? 2 : 1}, stage});
  if (WorldSize() == 4) layouts.push_back({{.pipeline_degree = 2, .tensor_degree = 2}, 0});
  for (const auto& [options, sharding_stage] : layouts) {
    const distributed::Mesh mesh(distributed::MpiWorld(), options);
    for (const bool compiled : {true, options.pipeline_degree > 1}) {
      const std::vector<float> actual = WeightsAfterAStep(sharding_stage, compiled, programs);
      if (distributed::MpiWorld()->rank() != 0) continue;
      EXPECT_THAT(actual, testing::Pointwise(testing::FloatNear(1e-5), expected));
    }
  }
  const std::vector<float> alone = ExpertsAfterAStep(programs);
  const distributed::Mesh mesh(distributed::MpiWorld(), {.expert_degree = WorldSize()});
  const std::vector<float> spread = ExpertsAfterAStep(programs);
  if (distributed::MpiWorld()->rank() != 0) return;  // A middle stage shares no weight.
  EXPECT_THAT(spread, testing::Pointwise(testing::FloatNear(1e-5), alone));
  // Degrees that keep the bits sum in other ops.
  for (const std::string_view name : kOpsOfSeveralRanks) {
    const bool only_rounding = name == "sharded_cross_entropy" || name == "copy_to_tensor_ranks";
    EXPECT_TRUE(HasOp(programs, name) || (only_rounding && WorldSize() != 3)) << name;
  }
}

}  // namespace
}  // namespace lockstep
