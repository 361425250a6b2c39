// Every op, in both modes: equal bytes at several lengths, and gradients against finite
// differences.
#include <cmath>

#include "core/testing.h"
#include "ops/op.h"
#include "tests/random_graphs.h"

namespace lockstep {
namespace {

using testing::ElementsAre;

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

// The ops that a training step adds have no gradient. nn_test and the tests of whole runs check
// them.
TEST(Ops, EveryOpHasACase) {
  std::string programs =
      " accumulate_gradient( read_gradient( clear_gradient( add_squares( root_of_sum( adamw( sgd( "
      "assign( cast_weight( check( window( fetch( store( all_reduce( reduce_scatter( all_gather( "
      "gather_shards( wait( wait_all( sum_over( sum_over_stages( sum_over_tensor_ranks( spread( "
      "accumulate_product( accumulate_rows( joined_cross_entropy( send( receive( "
      "scatter_gradients( packed_linear(";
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
