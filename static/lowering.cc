#include "static/lowering.h"

#include <algorithm>
#include <set>

#include "core/random.h"
#include "core/status.h"
#include "ops/weight_copy.h"
#include "static/pass_manager.h"
#include "static/passes/cast.h"
#include "static/passes/data_parallel.h"
#include "static/passes/dead_code.h"
#include "static/passes/fold_constants.h"
#include "static/passes/gather_weights.h"
#include "static/passes/gradient_merge.h"
#include "static/passes/keep_stages.h"
#include "static/passes/offload.h"
#include "static/passes/pack_weights.h"
#include "static/passes/recompute.h"
#include "static/passes/shard_updates.h"
#include "static/passes/unused_values.h"
#include "static/pipeline.h"
#include "static/verifier.h"

namespace lockstep::ir {
namespace {

// Those that have work to do, in their one order.
std::vector<Pass> PassesFor(const Traced& traced, const CompileOptions& options) {
  const Program& program = traced.program;
  std::vector<Pass> passes;
  if (std::ranges::any_of(program.instructions, [](const auto& i) { return !i.regions.empty(); })) {
    passes.push_back({"recompute", RecomputeRegions});
  }
  passes.push_back({"dead_code", RemoveDeadCode});
  if (options.micro_batches != 1 || traced.stages > 1) {
    passes.push_back({"gradient_merge", std::bind_front(MergeGradients, options.micro_batches)});
  }
  if (traced.stages > 1) {
    const distributed::Group ranks(distributed::Axis::kPipeline);
    const PipelinePlace place{ranks.rank(), ranks.size(), traced.stages,
                              options.schedule == PipelineSchedule::kZbh1};
    passes.push_back({"keep_stages", std::bind_front(KeepStages, place)});
  }
  if (std::ranges::count(program.instructions, &CastWeightOp(), &Instruction::op) > 0) {
    passes.push_back({"cast", KeepWeightCopies});
  }
  int stage = kNotParallel;
  for (const Value& value : program.values) stage = std::max(stage, value.sharding_stage);
  if (stage >= 0) passes.push_back({"data_parallel", InsertGradientCollectives});
  if (stage >= 1) {
    passes.push_back({"shard_updates", ShardUpdates});
    passes.push_back({"gather_weights", GatherSplitWeights});
  }
  if (std::ranges::any_of(program.values, &Value::offloaded)) {
    passes.push_back({"offload", StreamOffloadedState});
  }
  return passes;
}

}  // namespace

Traced Lower(const TensorFunction& function, const InputTypes& inputs,
             const CompileOptions& options) {
  Traced traced = Trace(function, inputs);
  std::vector<Pass> passes = PassesFor(traced, options);
  passes.insert(passes.begin(), {"trace", [](Program&) {}});
  OrThrow(RunPasses(passes, options.after_pass, traced.program));
  return traced;
}

void NameConstants(Traced& traced) {
  std::set<std::string> names;
  for (Value& value : traced.program.values) {
    if (value.source != Source::kState || value.kind != StateKind::kConstant) continue;
    auto entry = traced.state.extract(value.name);
    uint64_t hash = FoldKey(0, absl::StrCat(value.type));
    ScanBytes(entry.mapped(), [&](std::string_view bytes) { hash = FoldKey(hash, bytes); });
    value.name = absl::StrCat("constant/", absl::Hex(hash, absl::kZeroPad16));
    while (!names.insert(value.name).second) value.name += '#';
    entry.key() = value.name;
    traced.state.insert(std::move(entry));
  }
}

void Freeze(Traced& traced, bool packs, const CompileOptions& options) {
  Require(!traced.program.WritesState(),
          "a function that writes a tensor cannot be compiled for inference");
  NameConstants(traced);
  std::vector<Pass> passes = {{"trace", [](Program&) {}}, {"dead_code", RemoveDeadCode}};
  if (packs) passes.push_back({"pack_weights", PackWeights});
  passes.push_back(
      {"fold_constants", [&](Program& program) { FoldConstants(program, traced.state); }});
  passes.push_back({"unused_values", DropUnusedValues});
  OrThrow(RunPasses(passes, options.after_pass, traced.program));
  TensorMap used;
  for (const Value& value : traced.program.values) {
    if (value.source == Source::kState) used.insert(traced.state.extract(value.name));
  }
  traced.state = std::move(used);
}

void DropNeedlessInputs(Program& program) {
  Program lean = program;
  DropUnusedInputs(lean);
  if (Verify(lean).ok()) program = std::move(lean);
}

CompiledFunction Linker::Link(Traced traced, PipelineSchedule schedule) {
  CompiledFunction compiled;
  if (traced.stages > 1) {
    compiled.pipeline_ = std::make_shared<Pipeline>(std::move(traced.program), traced.state,
                                                    schedule, traced.stages);
  } else {
    compiled.executor_ = std::make_shared<Executor>(std::move(traced.program), traced.state);
  }
  return compiled;
}

Executor* Linker::ExecutorOf(const CompiledFunction& function) {
  function.CheckCallable();
  return function.executor_.get();
}

}  // namespace lockstep::ir
