#include "static/lowering.h"

#include <algorithm>
#include <set>

#include "core/math/random.h"
#include "core/memory/accelerator.h"
#include "core/status.h"
#include "ops/state/weight_copy.h"
#include "static/ir/verifier.h"
#include "static/pass_manager.h"
#include "static/passes/passes.h"
#include "static/pipeline/pipeline.h"

namespace lockstep::ir {
namespace {

// Those that have work to do, in their one order.
std::vector<Pass> PassesFor(const Traced& traced, const CompileOptions& options) {
  const StaticProgram& program = traced.program;
  std::vector<Pass> passes;
  if (std::ranges::any_of(program.instructions, [](const auto& i) { return !i.regions.empty(); })) {
    passes.push_back({"recompute", RecomputeRegions});
  }
  passes.push_back({"dead_code", RemoveDeadCode});
  if (std::ranges::any_of(program.instructions, TakesRunOfTensorRanks))
    passes.push_back({"scatter_sums", ScatterSums});
  passes.push_back({"fuse", FuseNeighbours});
  if (options.micro_batches != 1 || traced.stages > 1) {
    passes.push_back({"gradient_merge", std::bind_front(MergeGradients, options.micro_batches)});
  } else if (TargetsGpu()) {
    passes.push_back({"fresh_sums", MarkFreshSums});
  }
  if (traced.stages > 1) {
    const distributed::Group ranks(distributed::Axis::kPipeline);
    const PipelinePlace place{ranks.rank(), ranks.size(), traced.stages,
                              options.schedule == PipelineSchedule::kZbh1};
    passes.push_back({"keep_stages", std::bind_front(KeepStages, place)});
  }
  if (std::ranges::count(program.instructions, &CastWeightOp(), &Instruction::op) > 0) {
    passes.push_back({"cast", KeepWeightCopies});
    passes.push_back({"join_products", JoinProducts});
  }
  int zero_stage = kNotParallel;
  for (const Value& value : program.values) zero_stage = std::max(zero_stage, value.zero_stage);
  if (zero_stage >= 0) passes.push_back({"data_parallel", InsertGradientCollectives});
  if (zero_stage >= 1) {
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
  passes.insert(passes.begin(), {"trace", [](StaticProgram&) {}});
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

void Freeze(Traced& traced, bool packs, const CompileOptions& options,
            const WeightBits& quantized) {
  Require(!traced.program.WritesState(),
          "a function that writes a tensor cannot be compiled for inference");
  NameConstants(traced);
  std::vector<Pass> passes = {
      {"trace", [](StaticProgram&) {}}, {"dead_code", RemoveDeadCode}, {"fuse", FuseNeighbours}};
  if (quantized.bits != 0)
    passes.push_back({"quantize_weights", std::bind_front(QuantizeWeights, quantized)});
  if (packs) passes.push_back({"pack_weights", PackWeights});
  passes.push_back(
      {"fold_constants", [&](StaticProgram& program) { FoldConstants(program, traced.state); }});
  passes.push_back({"join_products", JoinProducts});
  passes.push_back({"unused_values", DropUnusedValues});
  OrThrow(RunPasses(passes, options.after_pass, traced.program));
  TensorMap used;
  for (const Value& value : traced.program.values) {
    if (value.source == Source::kState) used.insert(traced.state.extract(value.name));
  }
  traced.state = std::move(used);
}

void DropNeedlessInputs(StaticProgram& program) {
  StaticProgram lean = program;
  DropUnusedData(lean);
  if (Verify(lean).ok()) program = std::move(lean);
}

CompiledFunction Linker::Link(Traced traced, PipelineSchedule schedule) {
  CompiledFunction compiled;
  compiled.boundary_ = std::make_shared<Boundary>(std::move(traced.boundary));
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
