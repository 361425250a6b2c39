// Every op, in both modes: equal bytes at several lengths, and gradients against finite
// differences.
#include <cmath>

#include "core/testing.h"
#include "io/file.h"
#include "ops/core/op.h"
#include "ops/inference/cached_attention.h"
#include "ops/state/encoded_weight.h"
#include "static/ir/serialize.h"
#include "static/ir/text.h"
#include "static/lowering.h"
#include "tests/support/random_graphs.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Op : public testing::TestWithParam<Case> {};
INSTANTIATE_TEST_SUITE_P(All, Op, testing::ValuesIn(Cases()),
                         [](const auto& info) { return info.param.name; });

void ExpectTheSameBytesInBothModes(const Case& test, const std::vector<DType>& dtypes) {
  for (const DType dtype : dtypes) {
    const CompiledFunction compiled = Compiled(test, dtype);
    for (const int64_t n : {1, 3}) {
      const TensorMap inputs = InputsFor(test, n, dtype);
      const TensorMap traced = Call(compiled, inputs);
      for (const auto& [name, eager] : Call(WithGradients(test), inputs)) {
        EXPECT_EQ(eager.type(), traced.at(name).type());
        EXPECT_TRUE(std::ranges::equal(eager.bytes(), traced.at(name).bytes()))
            << name << " at n=" << n;
      }
    }
  }
}

void ExpectFiniteDifferences(const Case& test, double tolerance) {
  constexpr float kStep = 0x1p-8;
  const TensorFunction function = WithGradients(test);
  const TensorMap inputs = InputsFor(test, 3);
  const TensorMap outputs = Call(function, inputs);
  const std::vector<float> weights = Weights(outputs.at("y").shape()).ToFloats();
  for (const auto& [name, input] : inputs) {
    const std::vector<float> gradient = outputs.at(name).ToFloats();
    for (size_t i = 0; i < gradient.size(); ++i) {
      double slope = 0;
      for (const float step : {kStep, -kStep}) {
        TensorMap moved = inputs;
        std::vector<float> values = input.ToFloats();
        values[i] += step;
        moved[name] = Tensor::FromFloats(input.shape(), values);
        const std::vector<float> y = Call(function, moved).at("y").ToFloats();
        for (size_t j = 0; j < y.size(); ++j) slope += double{y[j]} * weights[j] / (2 * step);
      }
      ASSERT_NEAR(gradient[i], slope, tolerance * (1 + std::abs(slope))) << name << "[" << i << "]";
    }
  }
}

TEST_P(Op, BothModesGiveTheSameBytes) {
  ExpectTheSameBytesInBothModes(GetParam(), {DType::kF32, DType::kF16, DType::kBF16});
}

TEST_P(Op, GradientsMatchFiniteDifferences) { ExpectFiniteDifferences(GetParam(), 1e-3); }

TEST_P(Op, SixteenBitsComeNearFp32) {
  for (const auto& [dtype, epsilon] : {std::pair{DType::kF16, 0x1p-10}, {DType::kBF16, 0x1p-7}}) {
    const TensorMap narrow = InputsFor(GetParam(), 3, dtype);
    TensorMap wide;
    for (const auto& [name, input] : narrow) wide[name] = Cast(input, DType::kF32);
    const TensorMap actual = Call(WithGradients(GetParam()), narrow);
    for (const auto& [name, expected] : Call(WithGradients(GetParam()), wide)) {
      const auto tolerance = static_cast<float>(4 * epsilon * (1 + Max(Abs(expected)).item()));
      EXPECT_THAT(actual.at(name).ToFloats(),
                  testing::Pointwise(testing::FloatNear(tolerance), expected.ToFloats()))
          << name;
    }
  }
}

TEST(RandomGraphs, GiveTheSameBytesInBothModesAndMatchFiniteDifferences) {
  for (int64_t trial = 0; trial < Setting("TRIALS", 100); ++trial) {
    SCOPED_TRACE(trial);
    ExpectTheSameBytesInBothModes(RandomGraph::Of(trial), {DType::kF32});
    // Rounding adds up over a dozen ops, and the step divides it by 2^-7.
    ExpectFiniteDifferences(RandomGraph::Of(trial), 3e-3);
  }
}

// The next few check the ops that have no place in Cases(), and return the programs that ran.

// The gradients that a step adds to its sums are those of Gradients(), which finite differences
// check. Each optimizer's first update then has a closed form.
std::string CheckFirstUpdate(bool adam) {
  const nn::Embedding table(nn::Root(1), 3, 2);
  const nn::Linear layer(nn::Root(2), 2, 2);
  const Tensors weights = {table.weight(), layer.weight(), layer.bias()};
  const auto loss = [&] { return Sum(Sin(layer(table(Arange(3))))); };
  const auto flat = [](const Tensors& parts) {
    Tensors rows;
    for (const Tensor& part : parts) rows.push_back(Reshape(part.Detach(), {-1}));
    return Concat(rows, 0);
  };
  const Tensor gradient = flat(Gradients(loss(), weights));
  const Tensor expected = flat(weights) - 0.25 * (adam ? Sign(gradient) : gradient);
  const nn::OptimizerOptions options{.learning_rate = 0.25, .offload_dir = ScratchPath("offload")};
  nn::AdamW adamw(weights, options);
  nn::Sgd sgd(weights, {.learning_rate = 0.25});
  const amp::LossScaler scaler({.initial_scale = 4, .growth_interval = 1});
  const CompiledFunction step = OrThrow(Compile(
      [&](const TensorMap&) {
        scaler.Backward(loss());
        const Tensor read =
            flat({Gradient(weights[0]), Gradient(weights[1]), Gradient(weights[2])});
        return TensorMap{{"gradient", read},
                         {"norm", (adam ? adamw.Step(scaler) : sgd.Step(scaler)).grad_norm}};
      },
      {}));
  const TensorMap outputs = step({});
  const auto near = [](const Tensor& x) {
    return testing::Pointwise(testing::FloatNear(1e-5), x.ToFloats());
  };
  EXPECT_THAT(outputs.at("gradient").ToFloats(), near(gradient));
  EXPECT_THAT(outputs.at("norm").ToFloats(), near(Sqrt(Sum(gradient * gradient))));
  EXPECT_THAT(flat(weights).ToFloats(), near(expected));
  EXPECT_EQ(scaler.State()[0].item(), 8);
  // The sums were cleared, so the next step has only its own gradient.
  const Tensor next = flat(Gradients(loss(), weights));
  EXPECT_THAT(step({}).at("gradient").ToFloats(), near(next));
  return step.ToText();
}

// A weight's kept 16-bit copy has the values and the gradient of a cast.
std::string CheckKeptCopy() {
  const nn::Linear layer(nn::Root(1), 3, 2);
  const auto run = [&](bool keep) {
    const amp::AutocastScope autocast({.keep_weight_copies = keep});
    const Tensor y = layer(Weights({3}));
    return TensorMap{{"y", y}, {"gradient", Gradients(Sum(y * y), {layer.weight()})[0]}};
  };
  std::string traced;
  const CompiledFunction compiled = OrThrow(
      Compile([&](const TensorMap&) { return run(true); }, {},
              {.after_pass = [&](std::string_view, const std::string& text) { traced += text; }}));
  for (const TensorMap& kept : {run(true), compiled({})}) {
    for (const auto& [name, cast] : run(false))
      EXPECT_EQ(kept.at(name).ToFloats(), cast.ToFloats());
  }
  return traced;
}

std::string CheckPackedWeights() {
  const nn::Linear layer(nn::Root(1), 3, kernels::MatMulSizes::kPanel + 1);
  const TensorFunction forward = [&](const TensorMap& in) {
    return TensorMap{{"y", layer(in.at("x"))}};
  };
  const TensorMap inputs = {{"x", Weights({2, 3})}};
  ir::Traced traced = ir::Trace(forward, {{"x", inputs.at("x").type()}});
  ir::Freeze(traced, /*packs=*/true);
  const CompiledFunction packed = ir::Linker::Link(std::move(traced), {});
  EXPECT_EQ(packed(inputs).at("y").ToFloats(), forward(inputs).at("y").ToFloats());
  return packed.ToText();
}

// The op that rounds a weight shows only before the constants are folded.
std::string CheckQuantizedWeights() {
  const nn::Embedding table(nn::Root(1), 70, 64);
  const TensorFunction forward = [&](const TensorMap& in) {
    return TensorMap{{"y", Linear(table(in.at("ids")), table.weight())}};
  };
  const TensorMap inputs = {{"ids", Tensor::FromInts({2}, {69, 3})}};
  ir::Traced traced = ir::Trace(forward, {{"ids", inputs.at("ids").type()}});
  std::string texts;
  ir::Freeze(
      traced, /*packs=*/true,
      {.after_pass = [&](std::string_view /*pass*/, const std::string& text) { texts += text; }},
      {.bits = 4, .vocabulary = 70});
  EXPECT_EQ(traced.state.size(), 1);  // The table and the output layer share 8 bits.
  const std::vector<float> expected = forward(inputs).at("y").ToFloats();
  EXPECT_THAT(ir::Linker::Link(std::move(traced), {})(inputs).at("y").ToFloats(),
              testing::Pointwise(testing::FloatNear(expected[69] / 100), expected));
  return texts;
}

std::string CheckCachedAttention() {
  const Tensor x = Weights({1, 2, 1, 4}).Detach();
  const TensorMap inputs = {{"cache", Zeros({1, 1, 1, 2048}, DType::kI64)}};
  const TensorFunction forward = [&](const TensorMap& in) {
    const CachedRows rows{in.at("cache"), Tensor::FromInts({1, 3}, {2, 2, 2}),
                          Tensor::FromInts({1, 1}, {0})};
    return TensorMap{{"y", CachedAttention(x, x, x, {.causal = true}, rows, 0)}};
  };
  const CompiledFunction compiled =
      OrThrow(Compile(forward, {{"cache", inputs.at("cache").type()}}));
  EXPECT_EQ(compiled(inputs).at("y").ToFloats(), Attention(x, x, x, {.causal = true}).ToFloats());
  EXPECT_FAILS(OrThrow(Compile([&](const TensorMap& /*in*/) { return forward(inputs); }, {})),
               "only an input");
  return compiled.ToText();
}

std::string CheckJoinedProducts() {
  const nn::Linear query(nn::Root(1), 3, 5);
  const nn::Linear key(nn::Root(2), 3, 2, {.bias = false});
  const TensorFunction forward = [&](const TensorMap&) {
    const amp::AutocastScope autocast({.keep_weight_copies = true});
    const Tensor x = Weights({2, 3});
    return TensorMap{{"y", Concat({query(x), key(x)}, 1)}};
  };
  const CompiledFunction compiled = OrThrow(Compile(forward, {}));
  EXPECT_EQ(compiled({}).at("y").ToFloats(), forward({}).at("y").ToFloats());
  return compiled.ToText();
}

// tests/library/frozen_weights_test.cc has the gradients, and the other formats.
std::string CheckEncodedWeight() {
  const nn::Linear layer(nn::Root(1), 3, 2, {.bias = false, .initializer = nn::Constant(0.5)});
  layer.SetFrozen(true);
  HoldAsFloats(layer.weight(), DType::kBF16, /*must_be_exact=*/true);
  const CompiledFunction compiled = OrThrow(
      Compile([&](const TensorMap&) { return TensorMap{{"y", layer(layer.weight() * 4)}}; }, {}));
  EXPECT_EQ(compiled({}).at("y").ToFloats(), std::vector(4, 3.0F));
  return compiled.ToText();
}

// An expert's gradient joins its sum without existing whole, and has the bits of the whole one.
std::string CheckSumOfAnExpert() {
  const nn::Linear layer(nn::Root(1), 2, 2, {.bias = false});
  const Tensor other = Weights({2, 2});
  const auto loss = [&] {
    Tensors inputs = {Weights({3, 2}), Weights({3, 2})};
    inputs.resize(8, other);
    inputs[6] = layer.weight();
    return Sum(MixtureOfThree(inputs));
  };
  const CompiledFunction step = OrThrow(Compile(
      [&](const TensorMap&) {
        Backward(loss(), GradientSum::kFast);
        return TensorMap{{"gradient", Gradient(layer.weight())}};
      },
      {}));
  EXPECT_EQ(step({}).at("gradient").ToFloats(), Gradients(loss(), {layer.weight()})[0].ToFloats());
  return step.ToText();
}

TEST(Routes, TakeTheLowerIndexOfEqualsAndListTheRowsByExpert) {
  const Routes routes =
      Route(Tensor::FromFloats({3, 4}, {1, 1, 1, 1, 0, 2, NAN, 3, 5, 5, 0, 7}), 2);
  EXPECT_THAT(routes.choices.ToInts(), testing::ElementsAre(0, 1, 1, 3, 0, 3));
  EXPECT_THAT(routes.starts.ToInts(), testing::ElementsAre(0, 2, 4, 4, 6));
  EXPECT_THAT(routes.tokens.ToInts(), testing::ElementsAre(0, 2, 0, 1, 1, 2));
  EXPECT_THAT(routes.places.ToInts(), testing::ElementsAre(0, 4, 1, 2, 3, 5));
  EXPECT_FAILS(Route(Zeros({3, 4}), 5), "cannot choose 5 of 4 experts");
}

TEST(Ops, EveryOpHasACase) {
  std::string programs = CheckFirstUpdate(true) + CheckFirstUpdate(false) + CheckKeptCopy() +
                         CheckPackedWeights() + CheckJoinedProducts() + CheckEncodedWeight() +
                         CheckQuantizedWeights() + CheckCachedAttention() + CheckSumOfAnExpert();
  // A case also runs eagerly, and so with the ops that a pass would fuse.
  for (const Case& test : Cases()) {
    programs +=
        Compiled(test).ToText() + ir::Print(ir::Trace(WithGradients(test), TypesFor(test)).program);
  }
  for (const OpDef* op : AllOps()) {
    const bool needs_ranks = std::ranges::count(kOpsOfSeveralRanks, op->name) != 0;
    EXPECT_NE(HasOp(programs, op->name), needs_ranks) << op->name;
  }
}

TEST(Ops, TrailingOptionalInputsAndDefaultAttributesMayBeLeftOff) {
  const Tensor x = Weights({1, 2, 2, 2});
  EXPECT_EQ(Apply(FindOp("attention"), {x, x, x}, {{"causal", 0}, {"rate", 0.0}}).ToFloats(),
            Attention(x, x, x).ToFloats());
  EXPECT_FAILS(Apply(FindOp("attention"), {x, x}), "input 2 is undefined");
}

// The sample is one rank's training step under tensor parallelism, with dropout.
TEST(Ops, UpgradersRenameTheOpsOfVersion1AndGiveThemTheirDefaults) {
  const std::string stored = ReadFile("static/testdata/tensor_parallel_v1.pb");
  ASSERT_THAT(stored, testing::AllOf(HasSubstr("spread"), HasSubstr("joined_cross_entropy")));
  const ir::StaticProgram program = OrThrow(ir::Deserialize(stored));
  const std::string text = ir::Print(program);
  EXPECT_THAT(text, HasSubstr(" copy_to_tensor_ranks("));
  EXPECT_THAT(text, HasSubstr(" sharded_cross_entropy("));
  const auto dropout =
      std::ranges::find(program.instructions, &FindOp("dropout"), &ir::Instruction::op);
  ASSERT_NE(dropout, program.instructions.end());
  EXPECT_EQ(dropout->attrs.Int("first"), 0);
  // The second byte is the format version. Only a program with a changed op needs the new one.
  EXPECT_EQ(ir::Serialize(program)[1], 2);
  EXPECT_EQ(ir::Serialize(OrThrow(ir::Parse(ReadFile("static/testdata/program_v1.txt"))))[1], 1);
  EXPECT_EQ(ir::Print(OrThrow(ir::Deserialize(ir::Serialize(program)))), text);
}

TEST(Ops, AProgramOfVersion2Loads) {
  const std::string stored = ReadFile("static/testdata/tensor_parallel_v2.pb");
  ASSERT_EQ(stored[1], 2);
  EXPECT_THAT(
      ir::Print(OrThrow(ir::Deserialize(stored))),
      testing::AllOf(HasSubstr(" copy_to_tensor_ranks("), HasSubstr(" sharded_cross_entropy(")));
}

// The sample is one rank's training step in bf16, at tensor, context and expert degrees of 2.
TEST(Ops, AProgramOfVersion2WithExpertsAndLeavesLoads) {
  const std::string stored = ReadFile("static/testdata/expert_ranks_v2.pb");
  ASSERT_EQ(stored[1], 2);
  EXPECT_THAT(ir::Print(OrThrow(ir::Deserialize(stored))),
              testing::AllOf(HasSubstr(" spread_experts("), HasSubstr(" swap_parts("),
                             HasSubstr("leaves"), HasSubstr("flushes")));
}

TEST(Ops, OnlyAProgramWithAWindowIsKeptFromReleasesThatWouldIgnoreIt) {
  for (const int64_t window : {0, 2}) {
    const TensorFunction attend = [&](const TensorMap& in) {
      const Tensor& x = in.at("x");
      return TensorMap{{"y", Attention(x, x, x, {.causal = true, .window = window})}};
    };
    const ir::Traced traced = ir::Trace(attend, {{"x", {DType::kF32, {1, 3, 1, 2}}}});
    const std::string stored = ir::Serialize(traced.program);
    EXPECT_EQ(stored[1], window == 0 ? 1 : 2);
    EXPECT_EQ(ir::Print(OrThrow(ir::Deserialize(stored))), ir::Print(traced.program));
  }
}

TEST(Ops, AWindowIsCausalAndItsFlopsCountTheVisibleKeys) {
  const Tensor x = Weights({1, 2, 2, 2});
  EXPECT_FAILS(Attention(x, x, x, {.causal = true, .window = -1}), "cannot be negative");
  const kernels::Array in[] = {{.extents = {1, 4, 1, 1}}, {.extents = {1, 6, 1, 1}}};
  const auto pairs = [&](int64_t window) {
    const Attrs attrs = {{"causal", 1}, {"window", window}};
    return FindOp("attention").flops({kernels::BackendFor(Device::kCpu), in, {}, attrs}) / 4;
  };
  EXPECT_EQ(pairs(2), 2 + 2 + 2 + 2);
  EXPECT_EQ(pairs(4), 3 + 4 + 4 + 4);
  EXPECT_EQ(pairs(9), 3 + 4 + 5 + 6);
}

TEST(Ops, TheChunkedLossIsThePlainOneWhateverItKeeps) {
  const nn::Linear layer(nn::Root(1), 6, 23, {.initializer = nn::Normal(1)});
  const Tensor x = Weights({5, 6});
  x.set_requires_grad(true);
  const Tensor labels = Tensor::FromInts({5}, {0, 22, kIgnoreLabel, 8, 7});
  // The losses, the predictions and all gradients.
  const auto results = [&](const TokenScores& scores) {
    Backward(Sum(scores.losses * Weights({5})));
    Tensors all = {scores.losses.Detach(), Cast(scores.predictions, DType::kF32)};
    for (const Tensor& leaf : {x, layer.weight(), layer.bias()}) {
      if (!leaf.requires_grad()) continue;
      all.push_back(Reshape(Gradient(leaf), {-1}));
      ClearGradient(leaf);
    }
    return Concat(all, 0).ToFloats();
  };
  const auto chunked = [&](int64_t classes, int64_t kept, const Tensor& wanted) {
    return results(
        LinearCrossEntropy(x, {layer.weight(), layer.bias()}, wanted, {classes, kept, true}));
  };
  const auto whole = [&] { return results({CrossEntropy(layer(x), labels), ArgMax(layer(x))}); };
  const std::vector<float> plain = whole();
  EXPECT_EQ(chunked(23, 0, labels), plain);
  EXPECT_THAT(chunked(4, 0, labels), testing::Pointwise(testing::FloatNear(2e-6), plain));
  for (const int64_t kept : {11, 23}) EXPECT_EQ(chunked(4, kept, labels), chunked(4, 0, labels));
  for (const int64_t bad : {-1, 23})
    EXPECT_FAILS(chunked(4, 0, labels * 0 + static_cast<double>(bad)), "is out of range");
  layer.SetFrozen(true);
  EXPECT_THAT(chunked(4, 0, labels), testing::Pointwise(testing::FloatNear(2e-6), whole()));
}

TEST(Ops, AGateWhoseOpsAreOnACastListIsNotFused) {
  const Tensor x = Cast(Weights({3}), DType::kBF16);
  const amp::AutocastScope autocast({.black_list = {"silu"}});
  EXPECT_EQ(Gated(Silu, x, x).dtype(), DType::kF32);
  EXPECT_EQ(Gated(Gelu, x, x).dtype(), DType::kBF16);
}

TEST(Ops, RowStartsThatLeaveTheBatchAreRefused) {
  const Tensor x = Weights({1, 4, 1, 2});
  for (const std::vector<int64_t>& starts : {std::vector<int64_t>{1, 2}, {0, 5}, {0, -1}, {0, 0}}) {
    const UnpaddedRows rows{Tensor::FromInts({2}, starts), 3};
    EXPECT_FAILS(UnpaddedAttention(x, x, x, {}, rows, rows),
                 "the rows' starts must rise from zero");
  }
}

TEST(Ops, ShapeOpsMoveTheRightElements) {
  const Tensor x = Reshape(Arange(6), {2, 3});
  EXPECT_THAT(Transpose(x).ToInts(), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(Permute(Reshape(Arange(8), {2, 2, 2}), {2, 0, 1}).ToInts(),
              ElementsAre(0, 2, 4, 6, 1, 3, 5, 7));
  EXPECT_THAT(Slice(x, 1, 1, 3).ToInts(), ElementsAre(1, 2, 4, 5));
  EXPECT_THAT(Concat({Split(x, -1, {2, 1})[1], x}, 1).ToInts(),
              ElementsAre(2, 0, 1, 2, 5, 3, 4, 5));
  EXPECT_THAT(Gather(x, 0, Tensor::FromInts({1, 3}, {1, 0, 1})).ToInts(), ElementsAre(3, 1, 5));
  EXPECT_THAT(Sum(Greater(x, 1), {1}).ToInts(), ElementsAre(1, 3));
  const Tensor y = Cast(x, DType::kF32);
  EXPECT_THAT(Mean(y, {0}).ToFloats(), ElementsAre(1.5, 2.5, 3.5));
  EXPECT_THAT(MatMul(y, Transpose(y)).ToFloats(), ElementsAre(5, 14, 14, 50));
  EXPECT_NEAR(BinaryCrossEntropyWithLogits(Full({}, -2), Ones({})).item(),
              std::log(1 + std::exp(2)), 1e-6);
}

TEST(Ops, MisuseIsAnError) {
  const Tensor x = Zeros({2, 3});
  EXPECT_FAILS(x + Zeros({2}), "add(f32[2,3], f32[2]): the lengths 3 and 2 do not broadcast");
  EXPECT_FAILS(x + Arange(3), "use Cast");
  EXPECT_FAILS(Reshape(x, {4, -1}), "do not make");
  EXPECT_FAILS(Reshape(x, {-2, -3}), "negative length");
  EXPECT_FAILS(Permute(x, {0, 0}), "each axis once");
  EXPECT_FAILS(Slice(x, 2, 0, 1), "no axis 2");
  EXPECT_FAILS(Slice(x, 1, 2, 4), "does not fit");
  EXPECT_FAILS(Concat({x, Zeros({3, 3})}, 1), "may differ only on axis 1");
  EXPECT_FAILS(MatMul(x, x), "the summed lengths 3 and 2 differ");
  EXPECT_FAILS(CrossEntropy(x, Tensor::FromInts({2}, {0, 3})), "the label 3 is out of range");
  EXPECT_FAILS(SquaredError(Zeros({2, 1}), Zeros({2})), "the shapes differ");
  EXPECT_FAILS(Exp(Tensor()), "input 0 is undefined");
}

}  // namespace
}  // namespace lockstep
