// The library on a GPU: every op against the CPU, and what a user sees when something is wrong.
#include <numeric>

#include "core/memory/buffer.h"
#include "tests/cuda/testing.h"
#include "tests/support/modes.h"
#include "tests/support/op_cases.h"

namespace lockstep {
namespace {

class OpOnGpu : public OnGpu, public testing::WithParamInterface<Case> {};
INSTANTIATE_TEST_SUITE_P(All, OpOnGpu, testing::ValuesIn(Cases()),
                         [](const auto& info) { return info.param.name; });

// tests/library/ops_test.cc fails while an op has no case.
TEST_P(OpOnGpu, AgreesWithTheCpuInEachDTypeAndInBothModes) {
  for (const auto& [dtype, epsilon] :
       {std::pair{DType::kF32, 0x1p-21}, {DType::kF16, 0x1p-10}, {DType::kBF16, 0x1p-7}}) {
    UseDevice(Device::kCpu);
    const TensorMap expected = Call(WithGradients(GetParam()), InputsFor(GetParam(), 3, dtype));
    UseDevice(Device::kCuda);
    const TensorMap inputs = InputsFor(GetParam(), 3, dtype);
    const TensorMap compiled = Call(Compiled(GetParam(), dtype), inputs);
    for (const auto& [name, eager] : Call(WithGradients(GetParam()), inputs)) {
      SCOPED_TRACE(absl::StrCat(name, " in ", dtype));
      ASSERT_EQ(eager.device(), Device::kCuda);
      EXPECT_TRUE(eager.bytes() == compiled.at(name).bytes());
      const std::vector<float> values = expected.at(name).ToFloats();
      const float largest =
          std::abs(std::ranges::max(values, {}, [](float x) { return std::abs(x); }));
      EXPECT_THAT(eager.ToFloats(),
                  testing::Pointwise(testing::FloatNear(2 * epsilon * (1 + largest)), values));
    }
  }
}

TEST_F(OnGpu, DropsTheSameElementsAsTheCpu) {
  const auto mask = [](Device device) {
    UseDevice(device);
    return Call([](const TensorMap&) { return TensorMap{{"y", Dropout(Ones({3, 5, 77}), 0.3)}}; },
                {})
        .at("y")
        .bytes();
  };
  EXPECT_TRUE(mask(Device::kCpu) == mask(Device::kCuda));
}

TEST_F(OnGpu, CopiesMoreThanItsStagingMemoryHolds) {
  std::vector<int64_t> values(2'700'001);
  std::iota(values.begin(), values.end(), 0);
  EXPECT_TRUE(Tensor::FromInts({std::ssize(values)}, values).ToInts() == values);
}

TEST_F(OnGpu, ABadIdIsToldAtTheNextReadAndOnlyOnce) {
  const nn::Embedding table(nn::Root(1), 4, 2);
  const ModuleScope scope("words");
  const Tensor rows = Embedding(table.weight(), Tensor::FromInts({2}, {1, 9}));
  EXPECT_FAILS(rows.ToFloats(),
               "embedding in 'words': the id 9 is out of range: it must be from 0 to 3");
  EXPECT_EQ(Ones({}).item(), 1);
}

TEST_F(OnGpu, ABadGradientNamesItsWeightAndReachesNone) {
  const nn::Linear layer(nn::Root(1), 2, 2);
  nn::AdamW optimizer(layer.Parameters(), {.learning_rate = 1});
  const std::string before = BytesIn(layer.Parameters());
  Backward(Sum(layer(Tensor::FromFloats({1, 2}, {1, NAN}))));
  EXPECT_FAILS(optimizer.Step().grad_norm.item(), "in 'weight': its gradient is not finite");
  EXPECT_TRUE(BytesIn(layer.Parameters()) == before);
}

TEST_F(OnGpu, OutOfMemorySaysHowMuchAndWhatHelps) {
  EXPECT_THAT(
      FailureOf([] { Zeros({int64_t{1} << 38}); }),
      AllOf(testing::HasSubstr("cannot allocate 1048576 MiB"), testing::HasSubstr("--recompute")));
  EXPECT_EQ(Ones({}).item(), 1);
}

TEST_F(OnGpu, ATensorOfAnotherDeviceIsRefused) {
  const Tensor there = Ones({2});
  UseDevice(Device::kCpu);
  EXPECT_FAILS(Exp(there), "is on cuda, not cpu");
  EXPECT_THAT(there.ToFloats(), testing::ElementsAre(1, 1));
}

}  // namespace
}  // namespace lockstep
