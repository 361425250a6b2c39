#include "static/compile.h"

#include "core/status.h"
#include "ops/core/step_state.h"
#include "static/ir/text.h"
#include "static/lowering.h"
#include "static/pipeline/pipeline.h"

namespace lockstep {

absl::StatusOr<CompiledFunction> Compile(const TensorFunction& function, const InputTypes& inputs,
                                         const CompileOptions& options) {
  return CatchErrors(
      [&] { return ir::Linker::Link(ir::Lower(function, inputs, options), options.schedule); });
}

void CompiledFunction::CheckCallable() const {
  Require(executor_ || pipeline_, "this function has not been compiled");
  Require(!Context().runtime || !Context().runtime->tracing(),
          "a compiled function cannot be traced; call the function that it was made from");
}

void CompiledFunction::CheckPlacements(const TensorMap& inputs) const {
  for (const auto& [name, input] : inputs) {
    if (FindShard(input) != nullptr && boundary_->replicated_inputs.contains(name))
      RequireReplicated("the compiled function needs all of the input '" + name + "', but it",
                        input);
  }
}

TensorMap CompiledFunction::Placed(TensorMap outputs) const {
  for (const auto& [name, placements] : boundary_->sharded_outputs) {
    if (outputs.contains(name)) outputs[name] = WithPlacements(outputs[name], placements);
  }
  return outputs;
}

TensorMap CompiledFunction::operator()(const TensorMap& inputs) const {
  CheckCallable();
  CheckPlacements(inputs);
  return Placed(pipeline_ ? pipeline_->Run({inputs})[0] : executor_->Run(inputs));
}

std::vector<TensorMap> CompiledFunction::RunStep(
    const std::vector<TensorMap>& micro_batches) const {
  CheckCallable();
  if (!pipeline_) return ForEachMicroBatch(micro_batches, *this);
  for (const TensorMap& inputs : micro_batches) CheckPlacements(inputs);
  std::vector<TensorMap> results = pipeline_->Run(micro_batches);
  for (TensorMap& outputs : results) outputs = Placed(std::move(outputs));
  return results;
}

std::string CompiledFunction::ToText() const {
  if (pipeline_) return ir::Print(pipeline_->program());
  return executor_ ? ir::Print(executor_->program()) : "";
}

}  // namespace lockstep
