// What only the doubles can show: the calls that a step makes, and failures on demand.
#include "core/memory/accelerator.h"
#include "core/memory/buffer.h"
#include "distributed/testing.h"
#include "distributed/transport/nccl_communicator.h"
#include "ops/core/storage.h"
#include "tests/cuda/doubles/device.h"
#include "tests/cuda/testing.h"
#include "tests/support/modes.h"

namespace lockstep {
namespace {

using doubles::TheControls;

// Or the other tests would only be skipped.
TEST(Doubles, Start) { EXPECT_EQ(WhyNoGpus(8), ""); }

TEST_F(OnGpu, TheDoublesShowAMissingWaitAndAReadByTheHost) {
  Accelerator& gpu = *AcceleratorOf(Device::kCuda);
  const Tensor x = Zeros({});
  const auto end = gpu.RunAside(kCommunicationStream,
                                [&] { kernels::BackendFor(Device::kCuda).fill(1, ArrayOf(x)); });
  EXPECT_EQ(x.item(), 0);
  end->Join();
  EXPECT_EQ(x.item(), 1);
  EXPECT_DEATH((void)*reinterpret_cast<volatile int*>(DataOf(x)), "SEGV");
}

IN_BOTH_MODES(GpuStep);

TEST_P(GpuStep, NeverWaitsForTheGpuAndSoonAllocatesNothing) {
  UseDevice(Device::kCuda);
  const TestBlock block(nn::Root(1), 8);
  nn::AdamW optimizer(block.Parameters(), {.max_grad_norm = 1, .offload = true});
  const amp::LossScaler scaler;
  const TensorMap inputs = {{"x", Wave({2, 8})}};
  const TensorFunction train = Runnable(
      [&](const TensorMap& in) {
        const amp::AutocastScope autocast({.dtype = DType::kF16});
        scaler.Backward(Mean(block(in.at("x"))));
        return TensorMap{{"norm", optimizer.Step(scaler).grad_norm}};
      },
      inputs);
  StepCounter steps(1);
  for (int i = 0; i < 3; ++i) {
    const doubles::Controls before = TheControls();
    const StepScope step(steps);
    const Tensor norm = train(inputs).at("norm");
    if (i > 0) {
      EXPECT_EQ(TheControls().queries, before.queries);
      EXPECT_EQ(TheControls().allocations, before.allocations);
    }
    EXPECT_GT(norm.item(), 0);
  }
}

TEST_F(OnGpu, ManyUpdatesShareALaunch) {
  const auto launches = [](int count) {
    Tensors weights;
    for (int i = 0; i < count; ++i) weights.emplace_back(Ones({i + 1})).set_requires_grad(true);
    nn::AdamW optimizer(weights, {.learning_rate = 0.25});
    int64_t before = 0;
    for (int step = 0; step < 2; ++step) {
      Backward(Sum(Concat(weights, 0)));
      before = TheControls().launches;
      optimizer.Step();
    }
    const int64_t made = TheControls().launches - before;
    EXPECT_THAT(Concat(weights, 0).ToFloats(), testing::Each(testing::FloatNear(0.5, 1e-6)));
    return made;
  };
  // Each weight has two launches for the norm.
  EXPECT_EQ(launches(40) - launches(8), 2 * 32 + 1);
}

TEST_F(OnGpu, AFullGpuGivesBackIdleMemoryFirst) {
  size_t free = 0;
  size_t total = 0;
  ASSERT_EQ(cudaMemGetInfo(&free, &total), cudaSuccess);
  const ScopedValue limit(TheControls().memory_bytes, total - free + (300 << 20));
  EXPECT_NE(Buffer(200 << 20, Device::kCuda).data(), nullptr);
  EXPECT_NE(Buffer(250 << 20, Device::kCuda).data(), nullptr);
}

TEST_F(OnGpu, ADeadlineOrAnErrorAbortsNccl) {
  distributed::LoneRank::Log log;
  distributed::LoneRank host(0, 2, log);
  for (const bool fails : {false, true}) {
    const auto nccl = distributed::MakeNcclCommunicator(host, fails ? 600 : 0.2);
    const Tensor x = Ones({});
    nccl->AllReduce({DataOf(x), DType::kF32, 1});
    const ScopedValue network(TheControls().network_fails, fails);
    const int64_t aborts = TheControls().aborts;
    EXPECT_FAILS(x.item(), fails ? "NCCL failed: remote process exited"
                                 : "timed out after 0.2 seconds: the GPU of rank 0 is waiting for "
                                   "other ranks; the last that it queued was a sum");
    EXPECT_EQ(TheControls().aborts, aborts + 1);
    EXPECT_FAILS(nccl->AllReduce({DataOf(x), DType::kF32, 1}), "an earlier failure");
  }
}

}  // namespace
}  // namespace lockstep
