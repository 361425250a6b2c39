// Runs a function of tensors in the mode and precision that were asked for. The only place where
// the modes differ.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "distributed/pipeline_schedule.h"
#include "runtime/feed.h"
#include "static/tracer.h"
#include "trainer/options.h"

namespace lockstep::trainer {

struct Work {
  std::string name;
  TensorFunction micro_batch;

  // May be null. Follows the last of a step's micro-batches, and adds its outputs to that one's.
  std::function<TensorMap()> update;
  int64_t micro_batches = 1;

  Tensors state;  // The weights and all else that a stored training program finds by name.
};

class Runner {
 public:
  virtual ~Runner() = default;
  virtual TensorMap Run(const Feed& feed) = 0;

  // All of this rank's micro-batches of the open step. `types` are those of each.
  virtual std::vector<TensorMap> RunStep(const InputTypes& types,
                                         const std::vector<TensorMap>& inputs) = 0;
};

// In static mode, each set of input names is compiled, or taken from --program, when it first
// comes.
std::unique_ptr<Runner> MakeRunner(const Options& options, Work work);

// This rank's final program for those inputs. `variant` counts the earlier sets of them.
ir::Traced ProgramOf(const Options& options, const Work& work, const InputTypes& types,
                     int variant = 0);

PipelineSchedule ScheduleOf(const Options& options);

}  // namespace lockstep::trainer
