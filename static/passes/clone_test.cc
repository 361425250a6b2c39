// After every pass, a program that has been saved and loaded runs on the same state to the same
// bytes.
#include "amp/autocast.h"
#include "nn/optim/update.h"
#include "ops/autodiff/autodiff.h"
#include "ops/ops.h"
#include "ops/recompute.h"
#include "ops/scopes.h"
#include "ops/step.h"
#include "static/compile.h"
#include "static/exec/executor.h"
#include "static/passes/testing.h"

namespace lockstep::ir {
namespace {

TEST(Passes, EachLeavesAProgramWhoseSavedCopyRuns) {
  const TensorType type{DType::kF32, {4, 4}};
  const Tensor weight = NewState("w", StateKind::kParameter, type);
  const Tensor velocity = NewState("v", StateKind::kOptimizer, type);
  weight.set_requires_grad(true);
  MutableParameterOf(weight).offload_space = MutableParameterOf(velocity).offload_space =
      MakeOffloadSpace(Device::kCpu, ScratchPath("offload"));
  Offload(velocity);
  const auto train = [&](const TensorMap&) {
    const amp::AutocastScope autocast({.keep_weight_copies = true});
    const auto block = [&](const Tensors& x) {
      return Tensors{Dropout(Exp(Linear(Linear(x[0], weight) + 1, weight)), 0.5)};
    };
    Backward(Sum(Recompute(block, {Ones({4, 4})})[0]));
    const NoGradScope no_grad;
    const ScopedValue role(Context().role, Role::kOptimize);
    SgdUpdate(weight, velocity, {Full({}, 0.01), Ones({})}, 0.9, 0);
    return TensorMap();
  };
  std::map<std::string, std::vector<float>> results;
  const auto run_copy = [&](std::string_view pass, const std::string& text) {
    for (const Tensor& state : {weight, velocity})
      StorageOf(state).Overwrite(
          [](void* data) { std::fill_n(static_cast<float*>(data), 16, 0.1F); });
    Executor executor(OrThrow(Deserialize(Serialize(OrThrow(Parse(text))))),
                      {{"w", weight}, {"v", velocity}});
    for (StepCounter steps(1); steps.done() < 3;) {
      const StepScope step(steps);
      executor.Run({});
    }
    results[std::string(pass)] = weight.ToFloats();
  };
  OrThrow(Compile(train, {}, {.after_pass = run_copy}));
  EXPECT_NE(results["trace"], std::vector(16, 0.1F));
  for (const char* pass : {"recompute", "dead_code", "cast", "offload"})
    EXPECT_EQ(results[pass], results["trace"]) << pass;
}

}  // namespace
}  // namespace lockstep::ir
