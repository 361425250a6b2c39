// Static mode: traces a function of named tensors into a program, and runs it.
//
// The function may be a model's forward pass, or a whole training step with Backward and an
// optimizer's Step. It gives the bits that calling it eagerly gives.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "distributed/pipeline_schedule.h"
#include "ops/tensor.h"

namespace lockstep {

namespace ir {
struct Boundary;
class Executor;
class Linker;
class Pipeline;
}  // namespace ir

struct CompileOptions {
  // With more than one, the optimizer's part of the function runs only after a step's last
  // micro-batch. The StepScope must have as many.
  int64_t micro_batches = 1;

  // Called with "trace" and then with each pass's name, and the program's text after it.
  std::function<void(std::string_view pass, const std::string& text)> after_pass;

  // For weights that have been cut into pipeline stages.
  PipelineSchedule schedule = PipelineSchedule::k1F1B;
};

class CompiledFunction {
 public:
  // Weights and other tensors that the function used are read and updated in place. Outputs of the
  // optimizer are present only after a step's last micro-batch. Throws Error, as an eager call
  // does.
  TensorMap operator()(const TensorMap& inputs) const;

  // Runs all of this rank's micro-batches of the open StepScope, and returns the outputs of each. A
  // pipeline with several needs this call, with the same inputs on each of its ranks.
  std::vector<TensorMap> RunStep(const std::vector<TensorMap>& micro_batches) const;

  std::string ToText() const;

 private:
  friend class ir::Linker;

  void CheckCallable() const;

  // Under tensor parallelism, these refuse a sharded input that the program takes to be whole, and
  // give the outputs the placements that an eager call would.
  void CheckPlacements(const TensorMap& inputs) const;
  TensorMap Placed(TensorMap outputs) const;

  std::shared_ptr<const ir::Boundary> boundary_;

  // A compiled function has an executor or a pipeline.
  std::shared_ptr<ir::Executor> executor_;
  std::shared_ptr<ir::Pipeline> pipeline_;
};

// Calls `function` once, on stand-ins. Host code in it, such as a check of training(), is not run
// again. Each step of the result starts with no gradients.
absl::StatusOr<CompiledFunction> Compile(const TensorFunction& function, const InputTypes& inputs,
                                         const CompileOptions& options = {});

}  // namespace lockstep
