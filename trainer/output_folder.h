// A run's output folder: who may write there, and which checkpoints it keeps.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/folder_lock.h"
#include "trainer/checkpoint.h"
#include "trainer/options.h"

namespace lockstep::trainer {

class OutputFolder {
 public:
  // Changes nothing yet. Rank 0 keeps other runs out, from now or from when the folder exists.
  explicit OutputFolder(const Options& options);

  std::string CheckpointPath(int64_t step) const;

  // What --resume_from_checkpoint names, if anything. `latest` passes over damaged checkpoints. A
  // restarted job takes the last that it saved.
  std::optional<Checkpoint> FindResume() const;

  // Throws if the run would replace another's model or checkpoints without being asked to.
  void CheckMayWrite(const std::optional<Checkpoint>& resume) const;

  // Creates the folder, and removes the checkpoints of another run. Returns the step up to which
  // the folder's logs are this run's own.
  int64_t Begin(const std::optional<Checkpoint>& resume);

  // Throws if the run saves checkpoints, and a rank does not see the folder that rank 0 does.
  void CheckShared() const;

  // Applies --save_total_limit. The newest checkpoint and the best always stay.
  void AfterSave(int64_t newest, int64_t best) const;

 private:
  std::vector<int64_t> Steps() const;  // Ascending.
  bool Holds(const std::string& path) const;

  const Options& options_;
  std::optional<FolderLock> lock_;

  // From before a restart.
  bool began_ = false;
  int64_t saved_step_ = 0;
};

}  // namespace lockstep::trainer
