// Every op, in both modes: equal bytes at several lengths, and gradients against finite
// differences.
#include <cmath>

#include "core/random.h"
#include "core/testing.h"
#include "lockstep.h"
#include "ops/op.h"

namespace lockstep {
namespace {

using In = const Tensors&;
using testing::ElementsAre;

// Rows of a test's inputs. It has a name when tracing, and is 1 and 3 in turn when running.
const Dim kN = Dim::Named("n");

struct Case {
  std::string name;
  std::vector<Shape> shapes;
  std::function<Tensor(In)> function;
};

Tensor Positive(const Tensor& x) { return x * x + 0.5; }

// 0, 1, 1, 1, ...: indices that repeat.
Tensor Indices(const Shape& shape) {
  return Reshape(Minimum(Arange(NumElements(shape)), 1), shape);
}

Tensor SquareWithOwnBackward(const Tensor& x) {
  const Function square{.name = "square",
                        .forward =
                            [](FunctionContext& context, In in) {
                              context.saved = in;
                              return Tensors{in[0] * in[0]};
                            },
                        .backward = [](const FunctionContext& context,
                                       In dy) { return Tensors{dy[0] * context.saved[0] * 2}; }};
  return square({x})[0];
}

Tensor MaskedAttention(In x) {
  const Tensor mask = NotEqual(BroadcastTo(Arange(4), {x[0].dim(0), 4}), 1);
  return Attention(x[0], x[1], x[2],
                   {.causal = true, .key_mask = mask, .relative_bias = x[3], .dropout = 0.3});
}

std::vector<Case> Cases() {
  std::vector<Case> cases = {
      {"add", {{kN, 3}, {3}}, [](In x) { return x[0] + x[1]; }},
      {"subtract", {{kN, 1}, {1, 3}}, [](In x) { return -x[0] - x[1]; }},
      {"multiply", {{kN, 3}, {}}, [](In x) { return x[0] * x[1] * x[0]; }},
      {"divide", {{kN, 3}, {kN, 1}}, [](In x) { return x[0] / Positive(x[1]); }},
      {"power", {{kN, 3}, {3}}, [](In x) { return Pow(Positive(x[0]), x[1]) + Pow(x[0], 2); }},
      {"extremes",
       {{kN, 3}, {3}},
       [](In x) { return Maximum(x[0], x[1]) * Minimum(x[0], x[1] * 3); }},
      {"where",
       {{kN, 3}, {3}},
       [](In x) { return Where(Less(x[0], 0), x[1], Where(GreaterEqual(x[1], 0), x[0], 2)); }},
      {"log_sqrt", {{kN, 3}}, [](In x) { return Log(Positive(x[0])) + Sqrt(Positive(x[0])); }},
      {"shapes", {{kN, 2, 3}}, [](In x) { return Reshape(Permute(x[0], {2, 0, 1}), {-1, 2}); }},
      {"broadcast",
       {{kN}},
       [](In x) { return Transpose(BroadcastTo(Unsqueeze(x[0], 1), {2, x[0].dim(0), 3})); }},
      {"slice", {{kN, 4}}, [](In x) { return Slice(Slice(x[0], -1, 1, -1), 0, -1, x[0].dim(0)); }},
      {"split", {{kN, 4}}, [](In x) { return Split(x[0], 1, {1, 2, 1})[1]; }},
      {"concat", {{kN, 2}, {3, 2}}, [](In x) { return Concat({x[0], x[1], x[0]}, 0); }},
      {"gather", {{kN, 3}}, [](In x) { return Gather(x[0], 1, Indices({x[0].dim(0), 4})); }},
      {"embedding",
       {{3, 2}, {kN}},
       [](In x) { return Embedding(x[0], Indices({x[1].dim(0), 3})); }},
      {"sums",
       {{kN, 2, 3}},
       [](In x) { return Sum(x[0], {0, -1}, true) * Mean(x[0], {0}) + Mean(x[0]); }},
      {"max",
       {{kN, 3}},
       [](In x) { return Max(x[0], {1}) * Cast(ArgMax(x[0]) + 1, x[0].dtype()); }},
      {"matmul", {{kN, 3}, {3, 2}}, [](In x) { return MatMul(x[0], x[1]); }},
      {"batched_matmul",
       {{kN, 1, 2, 3}, {2, 3, 2}, {2, 2}},
       [](In x) { return MatMul(MatMul(x[0], x[1]), x[2]); }},
      {"linear",
       {{kN, 2, 3}, {4, 3}, {4}},
       [](In x) { return Linear(Linear(x[0], x[1], x[2]), x[1], {}, WeightLayout::kInOut); }},
      {"attention", {{kN, 3, 2, 2}, {kN, 4, 1, 2}, {kN, 4, 1, 2}, {2, 6}}, MaskedAttention},
      {"norms",
       {{kN, 5}, {5}, {5}},
       [](In x) { return LayerNorm(x[0], x[1], x[2]) + RmsNorm(x[0], x[2]); }},
      {"dropout", {{kN, 9}}, [](In x) { return Dropout(Dropout(x[0], 0.3), 0.3); }},
      {"cross_entropy",
       {{kN, 2, 3}},
       [](In x) { return CrossEntropy(x[0], Indices({x[0].dim(0), 2})); }},
      {"losses",
       {{kN}, {kN}},
       [](In x) { return SquaredError(x[0], x[1]) + BinaryCrossEntropyWithLogits(x[0], x[1]); }},
      {"function", {{kN, 2}}, [](In x) { return SquareWithOwnBackward(x[0] * 2) + x[0]; }},
  };
  const std::map<std::string, Tensor (*)(const Tensor&)> unary = {{"abs", Abs},
                                                                  {"sign", Sign},
                                                                  {"exp", Exp},
                                                                  {"sin", Sin},
                                                                  {"cos", Cos},
                                                                  {"tanh", Tanh},
                                                                  {"relu", Relu},
                                                                  {"gelu", Gelu},
                                                                  {"silu", Silu},
                                                                  {"sigmoid", Sigmoid},
                                                                  {"gelu_tanh", GeluTanh},
                                                                  {"softmax", Softmax},
                                                                  {"log_softmax", LogSoftmax}};
  for (const auto& [name, function] : unary) {
    cases.push_back({name, {{kN, 3}}, [function](In x) { return function(x[0]); }});
  }
  return cases;
}

// Apart from each other and from zero, so that no small step crosses a kink.
TensorMap InputsFor(const Case& test, int64_t n, DType dtype = DType::kF32) {
  TensorMap inputs;
  for (const Shape& shape : test.shapes) {
    const Extents extents = Evaluate(shape, {{"n", n}});
    std::vector<float> values(NumElements(extents));
    for (int i = 0; i < values.size(); ++i) {
      values[i] = static_cast<float>(PermuteIndex(inputs.size(), i, 40) - 20) * 0.07F +
                  0.02F * static_cast<float>(inputs.size() + 1);
    }
    inputs[absl::StrCat("x", inputs.size())] =
        Cast(Tensor::FromFloats(ToShape(extents), values), dtype);
  }
  return inputs;
}

Tensor Weights(const Shape& shape) {
  return Reshape(Cos(Cast(Arange(NumElements(shape)), DType::kF32)), shape);
}

// "y", and the gradient of its weighted sum for each input.
TensorFunction WithGradients(const Case& test) {
  return [&](const TensorMap& named) {
    Tensors inputs;
    for (const auto& [name, input] : named)
      inputs.emplace_back(input.Detach()).set_requires_grad(true);
    TensorMap outputs = {{"y", test.function(inputs)}};
    const Tensors gradients =
        Gradients(Sum(Cast(outputs["y"], DType::kF32) * Weights(outputs["y"].shape())), inputs);
    for (size_t i = 0; i < inputs.size(); ++i) outputs[absl::StrCat("x", i)] = gradients[i];
    return outputs;
  };
}

CompiledFunction Compiled(const Case& test, DType dtype = DType::kF32) {
  InputTypes types;
  for (const Shape& shape : test.shapes) types[absl::StrCat("x", types.size())] = {dtype, shape};
  return OrThrow(Compile(WithGradients(test), types));
}

// Always as the first step, so that dropout repeats its mask.
TensorMap Call(const TensorFunction& function, const TensorMap& inputs) {
  StepCounter steps(1);
  const StepScope step(steps);
  return function(inputs);
}

class Op : public testing::TestWithParam<Case> {};
INSTANTIATE_TEST_SUITE_P(All, Op, testing::ValuesIn(Cases()),
                         [](const auto& info) { return info.param.name; });

TEST_P(Op, BothModesGiveTheSameBytes) {
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    const CompiledFunction compiled = Compiled(GetParam(), dtype);
    for (const int64_t n : {1, 3}) {
      const TensorMap inputs = InputsFor(GetParam(), n, dtype);
      const TensorMap traced = Call(compiled, inputs);
      for (const auto& [name, eager] : Call(WithGradients(GetParam()), inputs)) {
        EXPECT_EQ(eager.type(), traced.at(name).type());
        EXPECT_TRUE(std::ranges::equal(eager.bytes(), traced.at(name).bytes()))
            << name << " at n=" << n;
      }
    }
  }
}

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

TEST_P(Op, GradientsMatchFiniteDifferences) {
  constexpr float kStep = 0x1p-8;
  const TensorFunction function = WithGradients(GetParam());
  const TensorMap inputs = InputsFor(GetParam(), 3);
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
      ASSERT_NEAR(gradient[i], slope, 1e-3 * (1 + std::abs(slope))) << name << "[" << i << "]";
    }
  }
}

// The ops that a training step adds have no gradient. nn_test and the tests of whole runs check
// them.
TEST(Ops, EveryOpHasACase) {
  std::string programs =
      " accumulate_gradient( read_gradient( clear_gradient( add_squares( root_of_sum( adamw( sgd( "
      "assign( cast_weight( check( window( fetch( store( all_reduce( reduce_scatter( all_gather( "
      "gather_shards( wait( wait_all( sum_over( sum_over_stages( sum_over_tensor_ranks( spread( "
      "accumulate_product( accumulate_rows( joined_cross_entropy( send( receive( "
      "scatter_gradients(";
  for (const Case& test : Cases()) programs += Compiled(test).ToText();
  for (const OpDef* op : AllOps()) {
    EXPECT_NE(programs.find(absl::StrCat(" ", op->name, "(")), std::string::npos) << op->name;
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
