// A run's output folder: who may write there, and which checkpoints it keeps.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/folder_lock.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/config/options.h"
#include "trainer/files/input_files.h"

namespace lockstep::trainer {

inline constexpr char kPredictionsFile[] = "predictions.jsonl";  // Of --do_predict.

class OutputFolder {
 public:
  // True if a run in `folder` may write or remove `path`.
  static bool Reserves(const std::string& folder, const std::string& path);

  // What --resume_from_checkpoint names, if anything. `latest` passes over damaged checkpoints, and
  // over those after `last_step` if that is set. It only reads, and takes no lock.
  static std::optional<Checkpoint> FindCheckpoint(const OutputFlags& flags, int64_t last_step = 0);

  // Changes nothing yet, but ends a save that was cut short. Rank 0 keeps other runs out, from now
  // or from when the folder exists.
  explicit OutputFolder(const Options& options);

  std::string CheckpointPath(int64_t step) const;

  // As FindCheckpoint, but a restarted run takes the last that it saved.
  std::optional<Checkpoint> FindResume() const { return FindCheckpoint(flags_, saved_step_); }

  // Throws if the run would replace one of its inputs, a file that Lockstep did not write, or
  // without being asked to, another run's model or checkpoints.
  void CheckMayWrite(const std::optional<Checkpoint>& resume) const;

  // Creates the folder, and removes the checkpoints of another run. Returns the step up to which
  // the folder's logs are this run's own.
  int64_t Begin(const std::optional<Checkpoint>& resume);

  // Throws if the run saves checkpoints, and a rank does not see the folder that rank 0 does.
  void CheckShared() const;

  // Applies --save_total_limit. The newest checkpoint and the best always stay, and so does one
  // that holds an input or another's file.
  void AfterSave(int64_t newest, int64_t best) const;

 private:
  void Lock();
  bool Holds(const std::string& path) const;
  int64_t StepResumedHere(const std::optional<Checkpoint>& resume) const;
  void CheckMayRemove(const std::string& checkpoint) const;
  void CheckFilesAreOwn(int64_t resumed) const;

  const OutputFlags& flags_;
  const ModelFlags& model_;
  bool several_ranks_;
  InputFiles inputs_;
  std::optional<FolderLock> lock_;
  mutable std::set<int64_t> spared_;  // Kept past --save_total_limit, as the user has been told.

  // How far the run had come before --max_restarts started it again.
  bool began_ = false;
  int64_t saved_step_ = 0;
};

}  // namespace lockstep::trainer
