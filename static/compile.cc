#include "static/compile.h"

#include "core/status.h"
#include "ops/step_state.h"
#include "static/lowering.h"
#include "static/pipeline.h"
#include "static/text.h"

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
