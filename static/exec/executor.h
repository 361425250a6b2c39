// Runs a verified program. It plans memory for each choice of lengths, and keeps recent plans.
#pragma once

#include <list>
#include <mutex>
#include <optional>

#include "core/memory/buffer.h"
#include "static/exec/memory_plan.h"
#include "static/ir/program.h"

namespace lockstep::ir {

class Executor {
 public:
  // `state` holds the program's state by name, except copies of weights. It makes its own gradient
  // sums where `state` has none. Throws if anything else is missing.
  Executor(StaticProgram program, const TensorMap& state);

  // Runs one micro-batch, and after a step's last, what runs once a step. Returns the outputs of
  // what ran. Throws Error, and then forgets the step's gradients.
  TensorMap Run(const TensorMap& inputs);

  // For a pipeline, which says when the step ends. It holds no memory afterwards. The step's key is
  // among `inputs`.
  TensorMap RunJob(const TensorMap& inputs, bool ends_step);

  // The named lengths that `inputs` give.
  DimValues LengthsOf(const TensorMap& inputs) const;

  const std::vector<int64_t>& sites() const { return sites_; }

  const StaticProgram& program() const { return program_; }

  // All its state but the gradient sums, which are empty between steps. Throws inside one.
  TensorMap State();

 private:
  struct Step {
    const Instruction* instruction;
    Attrs attrs;
    std::vector<kernels::Array> inputs;
    std::vector<kernels::Array> outputs;
  };

  struct Plan {
    DimValues lengths;
    Types types;
    MemoryPlan memory;
    std::vector<Step> steps;  // For each instruction.
  };

  // Undefined if it is missing.
  Tensor FindState(const TensorMap& state, const std::string& name);

  // Sets the inputs' entries of `tensors`.
  DimValues BindInputs(const TensorMap& inputs, Tensors& tensors) const;
  Plan& PlanFor(const DimValues& lengths);

  // Makes `plan` the one for `lengths`. An earlier plan changes only where a length is named.
  void Refit(Plan& plan, const DimValues& lengths) const;

  bool BeginMicroBatch();
  void Execute(Plan& plan, const Tensors& tensors, bool ends_step);
  void ResetGradients();
  TensorMap RunPlan(Plan& plan, Tensors tensors, bool ends_step);

  const StaticProgram program_;
  const Device device_ = CurrentDevice();
  Tensors state_;                // For each value; undefined unless it is state.
  Tensors copied_;               // The weights whose copies the program reads.
  bool communicates_ = false;    // If not, it leaves alone the transfers of other threads.
  std::vector<int64_t> sites_;   // Of the random ops.
  std::vector<bool> each_step_;  // For each value: true if it exists only at a step's end.

  std::mutex mutex_;
  std::list<Plan> plans_;  // The most recently used first.
  Buffer arena_;
  std::optional<uint64_t> open_step_;  // The key of a step that has micro-batches to go.
};

}  // namespace lockstep::ir
