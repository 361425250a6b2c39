#include "static/compile.h"

#include "core/status.h"
#include "static/executor.h"
#include "static/pass_manager.h"
#include "static/passes/dead_code.h"
#include "static/passes/gradient_merge.h"
#include "static/text.h"
#include "static/tracer.h"

namespace lockstep {
namespace {

std::vector<ir::Pass> PassesFor(const CompileOptions& options) {
  std::vector<ir::Pass> passes = {{"dead_code", ir::RemoveDeadCode}};
  if (options.micro_batches != 1) {
    passes.push_back(
        {"gradient_merge", std::bind_front(ir::MergeGradients, options.micro_batches)});
  }
  return passes;
}

}  // namespace

absl::StatusOr<CompiledFunction> Compile(const TensorFunction& function, const InputTypes& inputs,
                                         const CompileOptions& options) {
  return CatchErrors([&] {
    ir::Traced traced = ir::Trace(function, inputs);
    OrThrow(ir::RunPasses(PassesFor(options), options.after_pass, traced.program));
    CompiledFunction compiled;
    compiled.executor_ = std::make_shared<ir::Executor>(std::move(traced.program), traced.state);
    return compiled;
  });
}

TensorMap CompiledFunction::operator()(const TensorMap& inputs) const {
  Require(executor_ != nullptr, "this function has not been compiled");
  Require(!Context().runtime || !Context().runtime->tracing(),
          "a compiled function cannot be traced; call the function that it was made from");
  return executor_->Run(inputs);
}

std::string CompiledFunction::ToText() const {
  return executor_ ? ir::Print(executor_->program()) : "";
}

}  // namespace lockstep
