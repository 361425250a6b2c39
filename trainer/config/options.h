// All the settings of one run of the `lockstep` program: its flags by group, and what started it.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "distributed/mesh.h"
#include "trainer/config/flag_groups.h"

namespace lockstep {
class ProgramFolder;
struct TrainerSpec;
}  // namespace lockstep

namespace lockstep::trainer {

// The spec of the `lockstep` program itself, which has nothing of a user's.
const TrainerSpec& EmptySpec();

struct Options {
  // True if the user or a stored program set the flag, even to its default.
  bool Given(std::string_view flag) const { return given.contains(flag); }

  bool Validates() const {
    return !data.validation_file.empty() || data.validation_split_percentage > 0;
  }

  bool TracksBest() const { return !output.metric_for_best_model.empty(); }

  // The ranks that share one pipeline stage's work on a micro-batch. They are neighbours.
  int64_t StageRanks() const {
    return layout.tensor_parallel_degree * layout.context_parallel_degree;
  }

  // Why the layout gives one process's result only within rounding. Empty if it gives its bits.
  std::string RoundingNote() const;

  // The data-parallel degree.
  int64_t DataRanks() const {
    return layout.nproc / StageRanks() / layout.pipeline_parallel_degree;
  }

  // How many micro-batches each rank runs in a step.
  int64_t MicroBatches() const {
    return loop.global_batch_size > 0
               ? loop.global_batch_size / loop.per_device_train_batch_size / DataRanks()
               : loop.gradient_accumulation_steps;
  }

  distributed::MeshOptions Mesh() const {
    const int64_t sharding = layout.sharding_parallel_degree;
    return {.sharding_degree = sharding > 0 ? static_cast<int>(sharding) : 0,
            .pipeline_degree = static_cast<int>(layout.pipeline_parallel_degree),
            .tensor_degree = static_cast<int>(layout.tensor_parallel_degree),
            .timeout_seconds = layout.ddp_timeout,
            .context_degree = static_cast<int>(layout.context_parallel_degree),
            .expert_degree = static_cast<int>(layout.expert_parallel_degree)};
  }

  // True if a data-parallel rank's forward pass needs weights that the others hold.
  bool SpreadsWeights() const {
    return layout.sharding_stage > 0 || layout.expert_parallel_degree > 1;
  }

  Command command = kTrain;
  std::set<std::string, std::less<>> given;
  std::vector<std::string> notes;  // On other trainers' flags that were accepted, for the user.
  bool is_dry_run = false;         // It only compiles or plans the training.
  bool verifies = false;           // It trains only to compare two runs.
  const TrainerSpec* spec = &EmptySpec();
  std::shared_ptr<const ProgramFolder> stored;  // What --program names.

  ModelFlags model;
  AdapterFlags adapter;
  DataFlags data;
  LoopFlags loop;
  OptimizerFlags optimizer;
  ExecutionFlags execution;
  PrecisionFlags precision;
  MemoryFlags memory;
  LayoutFlags layout;
  OutputFlags output;
  GenerationFlags generation;
  CompileFlags compile;
  ExportFlags export_;
  PlanFlags plan;
  VerifyFlags verify;
  InspectFlags inspect;
};

}  // namespace lockstep::trainer
