// What only the doubles can show: the calls that a step makes, and failures on demand.
#include <unistd.h>

#include "core/memory/accelerator.h"
#include "core/memory/buffer.h"
#include "distributed/testing.h"
#include "distributed/transport/nccl_communicator.h"
#include "kernels/cuda/runtime.h"
#include "ops/core/storage.h"
#include "tests/cuda/doubles/device.h"
#include "tests/cuda/testing.h"
#include "tests/support/modes.h"
#include "tests/support/recipes.h"

namespace lockstep {
namespace {

using doubles::TheControls;
using kernels::cuda::Gpu;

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
      Gpu().Synchronize();
      before = TheControls().launches;
      optimizer.Step();
      Gpu().Synchronize();
    }
    const int64_t made = TheControls().launches - before;
    EXPECT_THAT(Concat(weights, 0).ToFloats(), testing::Each(testing::FloatNear(0.5, 1e-6)));
    return made;
  };
  // In eager mode, each weight has two launches for the norm.
  EXPECT_EQ(launches(40) - launches(8), 2 * 32 + 1);
}

TEST_F(OnGpu, OffloadedPiecesMoveWhileOthersAreUpdated) {
  Tensors weights;
  for (int i = 0; i < 2; ++i) weights.emplace_back(Ones({5})).set_requires_grad(true);
  nn::AdamW optimizer(weights, {.learning_rate = 0.25, .offload = true});
  const auto order_of_a_step = [&](bool side_streams_first) {
    Backward(Sum(Concat(weights, 0)));
    Gpu().Synchronize();
    std::string order;
    const ScopedValue log(TheControls().order, &order);
    const ScopedValue first(TheControls().side_streams_first, side_streams_first);
    optimizer.Step();
    Gpu().Synchronize();
    return order;
  };
  order_of_a_step(false);
  // Both weights' moments arrive before the first update, and leave after the second.
  EXPECT_THAT(order_of_a_step(true), testing::HasSubstr("iiiik"));
  EXPECT_THAT(order_of_a_step(false), testing::HasSubstr("koooo"));
  EXPECT_THAT(Concat(weights, 0).ToFloats(), testing::Each(testing::FloatNear(0.25, 1e-6)));
}

TEST_F(OnGpu, AProductWithNoAlgorithmGoesToAPlainKernel) {
  const auto product = [](Device device) {
    UseDevice(device);
    const Tensor weight = Wave({19, 23});
    weight.set_requires_grad(true);
    const Tensor y = Linear(Wave({29, 23}), weight, Wave({19}));
    return Concat({Reshape(y, {-1}), Reshape(Gradients(Sum(Sin(y)), {weight})[0], {-1})}, 0)
        .ToFloats();
  };
  const ScopedValue none(TheControls().has_algorithms, false);
  const std::vector<float> expected = product(Device::kCpu);
  testing::internal::CaptureStderr();
  EXPECT_THAT(product(Device::kCuda), testing::Pointwise(testing::FloatNear(1e-4), expected));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("has no algorithm"));
}

TEST_F(OnGpu, AFullGpuGivesBackIdleMemoryFirst) {
  size_t free = 0;
  size_t total = 0;
  ASSERT_EQ(cudaMemGetInfo(&free, &total), cudaSuccess);
  const ScopedValue limit(TheControls().memory_bytes, total - free + (300 << 20));
  EXPECT_NE(Buffer(200 << 20, Device::kCuda).data(), nullptr);
  EXPECT_NE(Buffer(250 << 20, Device::kCuda).data(), nullptr);
}

// Rank 0 of two, with a sum under way on each of three communicators. The other rank never comes.
struct Abandoned {
  explicit Abandoned(double timeout) {
    for (int i = 0; i < 3; ++i) all.push_back(distributed::MakeNcclCommunicator(host, timeout));
    for (const auto& nccl : all) nccl->AllReduce({DataOf(x), DType::kF32, 1});
  }

  distributed::LoneRank::Log log;
  distributed::LoneRank host{0, 2, log};
  const Tensor x = Ones({});
  std::vector<std::unique_ptr<distributed::Communicator>> all;
};

TEST_F(OnGpu, ADeadlineOrAnErrorAbortsEveryCommunicator) {
  for (const bool fails : {false, true}) {
    const Abandoned rank(fails ? 600 : 0.5);
    const ScopedValue network(TheControls().network_fails, fails);
    const int64_t aborts = TheControls().aborts;
    EXPECT_FAILS(rank.x.item(),
                 fails ? "NCCL failed: remote process exited"
                       : "timed out after 0.5 seconds: the GPU of rank 0 is waiting for "
                         "other ranks; the last that it queued was a sum");
    EXPECT_EQ(TheControls().aborts, aborts + 3);
    EXPECT_FAILS(rank.all[1]->AllReduce({DataOf(rank.x), DType::kF32, 1}), "an earlier failure");
  }
}

TEST_F(OnGpu, AnAbortThatHangsEndsTheProcessAfterItsCauseIsPrinted) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto hang = [] {
    alarm(60);
    TheControls().abort_hangs = true;
    Abandoned(0.2).x.item();
  };
  EXPECT_EXIT(hang(), testing::ExitedWithCode(1),
              "timed out after 0.2 seconds.*rank 0 ends, since NCCL does not stop");
}

TEST_F(OnGpu, AJobEndsWhenTheGpuOfOneRankStalls) {
  const std::string failure = FailureOf([] {
    Shell("LOCKSTEP_STALLED_RANK=1 timeout 120 ", std::getenv("LOCKSTEP_PROGRAM"), " ",
          TrainCommand(kRecipes[0], ScratchPath("out")),
          "--device=cuda --per_device_train_batch_size=1 --global_batch_size=2 --max_steps=50 "
          "--nproc=2 --pipeline_parallel_degree=2 --ddp_timeout=8");
  });
  EXPECT_THAT(failure, AllOf(testing::HasSubstr("timed out after 8 seconds"),
                             testing::HasSubstr("has no communicator left"),
                             Not(testing::HasSubstr("does not stop"))));
}

}  // namespace
}  // namespace lockstep
