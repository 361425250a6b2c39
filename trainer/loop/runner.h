// Runs a function of tensors in the mode and precision that were asked for. The only place where
// the modes differ.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "distributed/pipeline_schedule.h"
#include "generation/feed.h"
#include "static/tracer.h"
#include "trainer/config/options.h"

namespace lockstep::trainer {

// A function to run, such as a training step or an evaluation.
struct Work {
  std::string name;
  TensorFunction micro_batch;

  // May be null. Follows the last of a step's micro-batches, and adds its outputs to that one's.
  std::function<TensorMap()> update;
  int64_t micro_batches = 1;

  Tensors state;  // The weights and all else that a stored training program finds by name.

  int64_t vocabulary = 0;  // For --quantize, which tells the token table by it.
};

// Runs a Work, eagerly or as a compiled program.
class Runner {
 public:
  virtual ~Runner() = default;
  virtual TensorMap Run(const Feed& feed) = 0;

  // Runs all of this rank's micro-batches of the open step. Each has the input types `types`.
  virtual std::vector<TensorMap> RunStep(const InputTypes& types,
                                         const std::vector<TensorMap>& inputs) = 0;
};

// In static mode, each set of input names is compiled, or taken from --program, when it first
// comes.
std::unique_ptr<Runner> MakeRunner(const Options& options, Work work);

// This rank's program for inputs of `types`, after all passes. `variant` counts the programs that
// `work` already has for other inputs, and names the files of --dump_passes.
ir::Traced ProgramOf(const Options& options, const Work& work, const InputTypes& types,
                     int variant = 0);

// What --pipeline_schedule names.
PipelineSchedule ScheduleOf(const LayoutFlags& layout);

}  // namespace lockstep::trainer
