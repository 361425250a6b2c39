#include "static/compile.h"

#include <algorithm>

#include "core/status.h"
#include "ops/step_state.h"
#include "ops/weight_copy.h"
#include "static/executor.h"
#include "static/pass_manager.h"
#include "static/passes/cast.h"
#include "static/passes/data_parallel.h"
#include "static/passes/dead_code.h"
#include "static/passes/gather_weights.h"
#include "static/passes/gradient_merge.h"
#include "static/passes/keep_stages.h"
#include "static/passes/offload.h"
#include "static/passes/recompute.h"
#include "static/passes/shard_updates.h"
#include "static/pipeline.h"
#include "static/text.h"
#include "static/tracer.h"

namespace lockstep {
namespace {

// Those that have work to do, in their one order.
std::vector<ir::Pass> PassesFor(const ir::Traced& traced, const CompileOptions& options) {
  const ir::Program& program = traced.program;
  std::vector<ir::Pass> passes;
  if (std::ranges::any_of(program.instructions, [](const auto& i) { return !i.regions.empty(); })) {
    passes.push_back({"recompute", ir::RecomputeRegions});
  }
  passes.push_back({"dead_code", ir::RemoveDeadCode});
  if (options.micro_batches != 1 || traced.stages > 1) {
    passes.push_back(
        {"gradient_merge", std::bind_front(ir::MergeGradients, options.micro_batches)});
  }
  if (traced.stages > 1) {
    const distributed::Group ranks(distributed::Axis::kPipeline);
    const ir::PipelinePlace place{ranks.rank(), ranks.size(), traced.stages,
                                  options.schedule == PipelineSchedule::kZbh1};
    passes.push_back({"keep_stages", std::bind_front(ir::KeepStages, place)});
  }
  if (std::ranges::count(program.instructions, &CastWeightOp(), &ir::Instruction::op) > 0) {
    passes.push_back({"cast", ir::KeepWeightCopies});
  }
  int stage = kNotParallel;
  for (const ir::Value& value : program.values) stage = std::max(stage, value.sharding_stage);
  if (stage >= 0) passes.push_back({"data_parallel", ir::InsertGradientCollectives});
  if (stage >= 1) {
    passes.push_back({"shard_updates", ir::ShardUpdates});
    passes.push_back({"gather_weights", ir::GatherSplitWeights});
  }
  if (std::ranges::any_of(program.values, &ir::Value::offloaded)) {
    passes.push_back({"offload", ir::StreamOffloadedState});
  }
  return passes;
}

}  // namespace

absl::StatusOr<CompiledFunction> Compile(const TensorFunction& function, const InputTypes& inputs,
                                         const CompileOptions& options) {
  return CatchErrors([&] {
    ir::Traced traced = ir::Trace(function, inputs);
    OrThrow(ir::RunPasses(PassesFor(traced, options), options.after_pass, traced.program));
    CompiledFunction compiled;
    if (traced.stages > 1) {
      compiled.pipeline_ = std::make_shared<ir::Pipeline>(std::move(traced.program), traced.state,
                                                          options.schedule, traced.stages);
    } else {
      compiled.executor_ = std::make_shared<ir::Executor>(std::move(traced.program), traced.state);
    }
    return compiled;
  });
}

void CompiledFunction::CheckCallable() const {
  Require(executor_ || pipeline_, "this function has not been compiled");
  Require(!Context().runtime || !Context().runtime->tracing(),
          "a compiled function cannot be traced; call the function that it was made from");
}

TensorMap CompiledFunction::operator()(const TensorMap& inputs) const {
  CheckCallable();
  return pipeline_ ? pipeline_->Run({inputs})[0] : executor_->Run(inputs);
}

std::vector<TensorMap> CompiledFunction::RunStep(
    const std::vector<TensorMap>& micro_batches) const {
  CheckCallable();
  if (pipeline_) return pipeline_->Run(micro_batches);
  return ForEachMicroBatch(micro_batches, *this);
}

std::string CompiledFunction::ToText() const {
  if (pipeline_) return ir::Print(pipeline_->program());
  return executor_ ? ir::Print(executor_->program()) : "";
}

}  // namespace lockstep
