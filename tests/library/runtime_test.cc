// Functions that are saved and loaded, and ops of a user's own.
#include <atomic>
#include <thread>

#include "io/file.h"
#include "tests/support/modes.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const InputTypes kRows = {{"x", {DType::kF32, {Dim::Named("batch"), 70}}}};

const CustomOp kNegate(
    "negate",
    [](const std::vector<TensorType>& inputs) {
      Require(inputs[0].rank() == 2, "it takes a matrix");
      return inputs;
    },
    [](const auto& in, const auto& out) {
      std::ranges::transform(in[0].template as<float>(), out[0].template as<float>().begin(),
                             std::negate());
    });

Program Reloaded(const TensorFunction& function, const InputTypes& inputs) {
  OrThrow(SaveProgram(OrThrow(Compile(function, inputs)), ScratchPath("program")));
  return OrThrow(Program::Load(ScratchPath("program")));
}

TEST(Runtime, LinksNoAutodiffModelTrainerOrMpi) {
  const std::string deps = ReadFile("tests/runtime_deps");
  EXPECT_THAT(deps, HasSubstr("//serving:serving"));
  for (const char* name :
       {"autodiff", "//ops/sums", "//parallel", "//models", "//trainer", "//nn", "//eager", "mpi"})
    EXPECT_THAT(deps, Not(HasSubstr(name)));
}

TEST(Runtime, ThreadsAtOnceGetTheEagerBytesAtAnyLength) {
  const nn::Linear first(nn::Root(1), 70, 130);
  const Tensor table = Wave({130, 67});
  const auto function = [&](const TensorMap& inputs) {
    const NoGradScope no_grad;
    return TensorMap{{"y", kNegate({Linear(Gelu(first(inputs.at("x"))), Exp(table), {},
                                           WeightLayout::kInOut)})[0]}};
  };
  const Program program = Reloaded(function, kRows);
  std::atomic<int> equal = 0;
  std::vector<std::jthread> threads;
  for (const int64_t rows : {1, 2, 7, 100}) {
    const TensorMap inputs = {{"x", Wave({rows, 70}, 1)}};
    threads.emplace_back([&, inputs, expected = BytesIn({function(inputs).at("y")})] {
      for (int i = 0; i < 50; ++i) equal += BytesIn({program(inputs).at("y")}) == expected;
    });
  }
  threads.clear();
  EXPECT_EQ(equal, 200);
}

TEST(Runtime, BadInputIsNamedAndLeavesTheProgramUsable) {
  const Tensor table = Tensor::FromFloats({2, 1}, {5, 6});
  const Program program = Reloaded(
      [&](const TensorMap& inputs) {
        return TensorMap{{"y", Embedding(table, inputs.at("ids"))}, {"table", table}};
      },
      {{"ids", {DType::kI64, {Dim::Named("n")}}}});
  EXPECT_FAILS(program({}), "the input 'ids' is missing");
  EXPECT_FAILS(program({{"ids", Ones({1})}}), "takes i64[1]");
  EXPECT_FAILS(program({{"ids", Arange(3)}}), "out of range");
  EXPECT_FAILS(program.Classify({{"a"}}), "is not a classifier");
  EXPECT_FAILS(program.Generate("a"), "does not generate");
  Assign(program({{"ids", Arange(1)}}).at("table"), Zeros({2, 1}));
  EXPECT_THAT(program({{"ids", Arange(2)}}).at("y").ToFloats(), ElementsAre(5, 6));
}

TEST(Runtime, AProgramThatIsReplacedGoesOnRunning) {
  const auto adding = [](const Tensor& bias) {
    return Reloaded(
        [&](const TensorMap& inputs) { return TensorMap{{"y", Sum(inputs.at("x") + bias)}}; },
        kRows);
  };
  const Program old = adding(Ones({70}));
  const Program fresh = adding(Full({70}, 2));
  EXPECT_EQ(old({{"x", Zeros({1, 70})}}).at("y").item(), 70);
  EXPECT_EQ(fresh({{"x", Zeros({1, 70})}}).at("y").item(), 140);
}

TEST(Weights, LoadAllOrNone) {
  const nn::Linear saved(nn::Root(1), 3, 4);
  const nn::Linear other(nn::Root(2), 3, 4);
  const std::string file = ScratchPath("weights.safetensors");
  const std::string before = BytesIn(other.Parameters());
  OrThrow(SaveWeights(file, {saved.weight()}));
  EXPECT_FAILS(OrThrow(LoadWeights(file, other.Parameters())), "has no tensor 'bias'");
  EXPECT_EQ(BytesIn(other.Parameters()), before);
  OrThrow(SaveWeights(file, saved.Parameters()));
  OrThrow(LoadWeights(file, other.Parameters()));
  EXPECT_EQ(BytesIn(other.Parameters()), BytesIn(saved.Parameters()));
}

TEST(CustomOp, MisuseNamesTheOp) {
  EXPECT_FAILS(kNegate({Ones({2})}), "custom.negate");
  EXPECT_FAILS(kNegate({Ones({2, 2}, DType::kF16)}), "its floats are f32");
  EXPECT_FAILS(CustomOp(
                   "negate", [](const std::vector<TensorType>& inputs) { return inputs; },
                   [](const auto&, const auto&) {}),
               "two ops are named");
  const nn::Linear layer(nn::Root(1), 2, 2);
  EXPECT_FAILS(Backward(Sum(kNegate({layer(Ones({1, 2}))})[0])), "custom.negate");
}

}  // namespace
}  // namespace lockstep
