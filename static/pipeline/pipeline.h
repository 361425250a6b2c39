// Runs one rank's part of a pipeline: its jobs in the schedule's order, and their messages.
#pragma once

#include <memory>

#include "static/exec/executor.h"
#include "static/pipeline/jobs.h"

namespace lockstep::ir {

class Pipeline {
 public:
  // `program` has been through KeepStages. Throws if the schedule could hang.
  Pipeline(StaticProgram program, TensorMap state, PipelineSchedule schedule, int stages);

  // Takes each micro-batch's inputs and returns its outputs. The last also has those of the update.
  // A program that only runs forward takes any count, unless it was compiled for several.
  std::vector<TensorMap> Run(const std::vector<TensorMap>& micro_batches);

  const StaticProgram& program() const { return program_; }

 private:
  class Step;

  // Null if the stage has no instruction of that kind.
  const JobProgram* ProgramOf(const distributed::Job& job) const;

  bool trains() const { return !jobs_.update.program.instructions.empty(); }

  // Makes `schedule_` that for so many.
  void Schedule(int64_t micro_batches);

  const StaticProgram program_;
  const JobPrograms jobs_;
  const PipelineSchedule kind_;
  const int stages_;
  int64_t scheduled_ = 0;
  distributed::Schedule schedule_;
  std::map<const JobProgram*, Executor> executors_;
  std::map<ValueId, int> readers_;  // How many jobs take a value. An output is never let go.
  bool failed_ = false;
};

}  // namespace lockstep::ir
