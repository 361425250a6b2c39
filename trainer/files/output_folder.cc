#include "trainer/files/output_folder.h"

#include <algorithm>
#include <filesystem>
#include <random>
#include <ranges>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/math/random.h"
#include "core/status.h"
#include "distributed/health/board.h"
#include "distributed/host.h"
#include "io/manifest.h"
#include "io/own_files.h"
#include "io/progress.h"
#include "io/staged_files.h"
#include "models/hf/source.h"
#include "serving/folder.h"
#include "trainer/files/final_model.h"
#include "trainer/files/model_card.h"
#include "trainer/files/recognize.h"
#include "trainer/loop/metrics_log.h"

namespace lockstep::trainer {
namespace {

constexpr std::string_view kPrefix = "checkpoint-";
constexpr std::string_view kProbePrefix = "checkpoint-probe-";

using distributed::Board;

uint64_t KeyOf(const OutputFlags& flags) { return FoldKey(0, flags.output_dir) | 1; }

// True for `before`, a number and `after`.
bool IsNumbered(std::string_view name, std::string_view before, std::string_view after) {
  return absl::ConsumePrefix(&name, before) && absl::ConsumeSuffix(&name, after) && !name.empty() &&
         std::ranges::all_of(name, absl::ascii_isdigit);
}

// True for what a killed run leaves behind.
bool IsLeftover(std::string_view name) {
  if (!absl::ConsumeSuffix(&name, ".incomplete")) return false;
  if (IsNumbered(name, kPrefix, "") || IsNumbered(name, kPrefix, ".old")) return true;
  // An AtomicFile adds a random number. The first release wrote the weights under this name.
  return name.starts_with(kProbePrefix) || name.starts_with("model.safetensors.new.");
}

// A damaged checkpoint has no list to go by, but only Lockstep names an optimizer's files so.
Json FilesOfCheckpoint(const std::string& folder) {
  Json files = CatchErrors([&] {
                 return FilesOfManifest(folder, kCheckpointFile, kCheckpointFormatVersion);
               }).value_or(Json());
  if (files.Has(kCheckpointFile)) return files;
  for (const std::string& name : ListFolder(folder)) {
    if (name != "optimizer.safetensors" && !IsNumbered(name, "optimizer-", ".safetensors"))
      continue;
    files.Set(name, true);
    files.Set(kCheckpointFile, true);
    for (const std::string& part : ModelFileNames()) files.Set(part, true);
  }
  return files;
}

std::string PathOfStep(const OutputFlags& flags, int64_t step) {
  return JoinPath(flags.output_dir, absl::StrCat(kPrefix, step));
}

// Ascending.
std::vector<int64_t> SavedSteps(const OutputFlags& flags) {
  std::vector<int64_t> steps;
  for (const std::string& name : ListFolder(flags.output_dir)) {
    int64_t step = 0;
    if (name.starts_with(kPrefix) && absl::SimpleAtoi(name.substr(kPrefix.size()), &step) &&
        IsFolder(PathOfStep(flags, step)))
      steps.push_back(step);
  }
  std::ranges::sort(steps);
  return steps;
}

}  // namespace

bool OutputFolder::Reserves(const std::string& folder, const std::string& path) {
  const std::filesystem::path inside =
      std::filesystem::path(Resolved(path)).lexically_relative(Resolved(folder));
  const std::string first = *inside.begin();
  return first == "." || inside == "runs" || first == kMetricsFile || first == kSavedFilesRecord ||
         first == kCardFile || first == kCurvesFile || IsNumbered(first, kPrefix, "") ||
         std::ranges::count(ModelFileNames(), first) != 0;
}

OutputFolder::OutputFolder(const Options& options)
    : flags_(options.output),
      model_(options.model),
      several_ranks_(options.layout.nproc > 1),
      inputs_(options) {
  if (distributed::IsRankZero() && IsFolder(flags_.output_dir)) Lock();
  distributed::Barrier("waiting for the output folder");
  const Board* board = Board::OfRank();
  began_ = board != nullptr && board->run().restarts > 0 && board->run().folder == KeyOf(flags_);
  if (began_) saved_step_ = board->run().saved_step;
}

void OutputFolder::Lock() {
  lock_.emplace(flags_.output_dir);
  StagedFiles::Recover(flags_.output_dir, models::ModelSeals());
}

std::string OutputFolder::CheckpointPath(int64_t step) const { return PathOfStep(flags_, step); }

// True if `path` is one of this folder's checkpoints.
bool OutputFolder::Holds(const std::string& path) const {
  return std::ranges::any_of(SavedSteps(flags_), [&](int64_t step) {
    std::error_code ignored;
    return std::filesystem::equivalent(path, CheckpointPath(step), ignored);
  });
}

// Zero unless the run goes on from one of this folder's checkpoints.
int64_t OutputFolder::StepResumedHere(const std::optional<Checkpoint>& resume) const {
  return resume && Holds(resume->folder()) ? resume->state()["step"].AsInt() : 0;
}

std::optional<Checkpoint> OutputFolder::FindCheckpoint(const OutputFlags& flags,
                                                       int64_t last_step) {
  const std::string wanted = last_step > 0 ? "latest" : flags.resume_from_checkpoint;
  if (wanted.empty()) return std::nullopt;
  if (wanted != "latest") return Checkpoint(wanted);
  std::vector<int64_t> steps = SavedSteps(flags);
  if (last_step > 0) std::erase_if(steps, [&](int64_t step) { return step > last_step; });
  for (const int64_t step : std::views::reverse(steps)) {
    try {
      return Checkpoint(PathOfStep(flags, step));
    } catch (const NewerFormat&) {
      throw;
    } catch (const Error& error) {
      Require(step != steps.front(), error.kind(), "no checkpoint is whole: ", error.what(),
              "; remove them to start afresh");
      Note(absl::StrCat("Passing over a damaged checkpoint: ", error.what()));
    }
  }
  Require(!flags.must_resume, ErrorKind::kNotFound, "--resume_from_checkpoint: ", flags.output_dir,
          " has no checkpoint; give `latest` to start afresh in that case");
  return std::nullopt;
}

void OutputFolder::CheckMayRemove(const std::string& checkpoint) const {
  RequireOwn(checkpoint, IsFolder(checkpoint));
  inputs_.RequireUnread(checkpoint, "output_dir");
  const Json own = FilesOfCheckpoint(checkpoint);
  for (const std::string& name : ListFolder(checkpoint))
    RequireOwn(JoinPath(checkpoint, name), own.Has(name));
}

// The checkpoints up to step `resumed` stay.
void OutputFolder::CheckFilesAreOwn(int64_t resumed) const {
  const std::string& folder = flags_.output_dir;
  // A resume starts from its checkpoint, and may well name the folder's last model as its own.
  CheckMaySaveModel(folder, model_, resumed > 0 ? nullptr : &inputs_);
  const std::string metrics = JoinPath(folder, kMetricsFile);
  inputs_.RequireUnread(metrics, "output_dir");
  RequireOwn(metrics, IsOwnMetrics(metrics));
  if (const std::string events = JoinPath(folder, "runs"); !IsFolder(events))
    RequireOwn(events, false);
  for (const std::string& name : ListFolder(folder)) {
    int64_t step = 0;
    if (IsNumbered(name, kPrefix, "") && absl::SimpleAtoi(name.substr(kPrefix.size()), &step) &&
        (resumed == 0 || step > resumed))
      CheckMayRemove(CheckpointPath(step));
    if (IsLeftover(name)) inputs_.RequireUnread(JoinPath(folder, name), "output_dir");
  }
}

void OutputFolder::CheckMayWrite(const std::optional<Checkpoint>& resume) const {
  const std::string& folder = flags_.output_dir;
  Require(!IsFile(folder), "--output_dir=", folder, " is a file");
  Require(!ProgramFolder::Is(folder), folder,
          " holds a compiled program; choose another --output_dir");
  Require(!Exists(JoinPath(folder, kCheckpointFile)) ||
              !(IsOwnWeights(JoinPath(folder, models::kWeightsFile)) ||
                IsOwnWeights(JoinPath(folder, models::kAdapterWeightsFile))),
          "--output_dir=", folder, " is a checkpoint; choose another");
  const int64_t resumed = StepResumedHere(resume);
  if (distributed::IsRankZero()) CheckFilesAreOwn(resumed);
  if (began_ || resumed > 0) return;
  Require(flags_.overwrite_output_dir || !models::HoldsModel(folder),
          ErrorKind::kFailedPrecondition, folder,
          " already holds a model; choose another --output_dir, or pass --overwrite_output_dir");
  Require(flags_.overwrite_output_dir || SavedSteps(flags_).empty(), ErrorKind::kFailedPrecondition,
          folder,
          " already holds checkpoints; pass --resume_from_checkpoint=latest to go on, or "
          "--overwrite_output_dir to remove them");
}

int64_t OutputFolder::Begin(const std::optional<Checkpoint>& resume) {
  if (!lock_) {
    Lock();
    CheckMayWrite(resume);  // Another run may have come and gone.
  }
  if (const Board* board = Board::OfRank()) {
    board->run().saved_step = saved_step_;
    board->run().folder = KeyOf(flags_);
  }
  for (const std::string& name : ListFolder(flags_.output_dir)) {
    if (IsLeftover(name)) RemoveAll(JoinPath(flags_.output_dir, name));
  }
  if (const int64_t resumed = StepResumedHere(resume)) return resumed;
  for (const int64_t step : SavedSteps(flags_)) RemoveCheckpoint(CheckpointPath(step));
  return 0;
}

void OutputFolder::CheckShared() const {
  distributed::Barrier("waiting for the output folder");
  if (!several_ranks_ || flags_.save_strategy == "no") return;
  const std::string name = absl::StrCat(kProbePrefix, std::random_device()(), ".incomplete");
  if (distributed::IsRankZero()) WriteFile(JoinPath(flags_.output_dir, name), "");
  const std::string probe =
      JoinPath(flags_.output_dir, distributed::GatherText(name, "checking the output folder")[0]);
  const std::vector<std::string> seen =
      distributed::GatherText(IsFile(probe) ? "yes" : "", "checking the output folder");
  if (distributed::IsRankZero()) RemoveAll(probe);
  const auto blind = std::ranges::find(seen, "");
  Require(blind == seen.end(), "rank ", blind - seen.begin(),
          " does not see what rank 0 writes to --output_dir=", flags_.output_dir,
          "; checkpoints need storage that all hosts share, or pass --save_strategy=no");
}

void OutputFolder::AfterSave(int64_t newest, int64_t best) const {
  if (const Board* board = Board::OfRank()) board->run().saved_step = newest;
  if (flags_.save_total_limit == 0) return;
  std::vector<int64_t> steps = SavedSteps(flags_);
  // Later ones are from before a resume, and this run will reach them.
  std::erase_if(steps, [&](int64_t step) { return step > newest; });
  int64_t excess = std::ssize(steps) - flags_.save_total_limit;
  for (const int64_t step : steps) {
    if (step == newest || step == best || excess-- <= 0) continue;
    if (CatchErrors([&] { CheckMayRemove(CheckpointPath(step)); }).ok()) {
      RemoveCheckpoint(CheckpointPath(step));
    } else if (spared_.insert(step).second) {
      Note(absl::StrCat("Keeping ", CheckpointPath(step),
                        " past --save_total_limit: it holds an input of this run, or a file that "
                        "Lockstep did not write"));
    }
  }
}

}  // namespace lockstep::trainer
