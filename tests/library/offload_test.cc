// Offload as a library option, in both modes, on a weight of several pieces.
#include <sys/resource.h>

#include <csignal>

#include "ops/state/parameter.h"
#include "tests/support/modes.h"

namespace lockstep {
namespace {

IN_BOTH_MODES(Offloaded);

TensorFunction StepOf(const TestBlock& model, nn::Optimizer& optimizer, DType dtype) {
  return [&model, &optimizer, dtype](const TensorMap&) {
    const amp::AutocastScope autocast({.dtype = dtype, .level = amp::Level::kO2});
    Backward(Mean(Tanh(model(Wave({3, 801})))));
    optimizer.Step();
    return TensorMap();
  };
}

TEST_P(Offloaded, ChangesNoBitAndMovesWhatForwardDoesNotRead) {
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    const auto train = [&](const std::string& folder) {
      const TestBlock model(nn::Root(1), 801);
      nn::AdamW optimizer(model.Parameters(), {.offload_dir = folder});
      const TensorFunction step = Runnable(StepOf(model, optimizer, dtype));
      for (StepCounter steps(1); steps.done() < 3;) {
        const StepScope scope(steps);
        step({});
      }
      EXPECT_EQ(IsOffloaded(optimizer.State().back()), !folder.empty());
      for (const Tensor& weight : model.Parameters()) {
        EXPECT_EQ(IsOffloaded(weight),
                  !folder.empty() && dtype != DType::kF32 && !weight.name().starts_with("norm"));
      }
      return BytesIn(model.Parameters()) + BytesIn(optimizer.State());
    };
    EXPECT_TRUE(train(ScratchPath("offload")) == train(""));
    EXPECT_TRUE(std::filesystem::is_empty(ScratchPath("offload")));
  }
}

TEST_P(Offloaded, AFullDiskIsAnErrorBeforeAnyUpdate) {
  const TestBlock model(nn::Root(1), 801);
  const std::string before = BytesIn(model.Parameters());
  nn::AdamW optimizer(model.Parameters(), {.offload_dir = ScratchPath("offload")});
  StepCounter steps(1);
  const StepScope scope(steps);
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{12 << 20, usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_FAILS(Runnable(StepOf(model, optimizer, DType::kF32))({}), "the disk is full");
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_TRUE(BytesIn(model.Parameters()) == before);
}

}  // namespace
}  // namespace lockstep
