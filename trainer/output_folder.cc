#include "trainer/output_folder.h"

#include <algorithm>
#include <filesystem>
#include <random>
#include <ranges>

#include "absl/strings/numbers.h"
#include "core/random.h"
#include "distributed/board.h"
#include "distributed/host.h"
#include "io/manifest.h"
#include "io/progress.h"
#include "models/pretrained.h"
#include "runtime/folder.h"

namespace lockstep::trainer {
namespace {

constexpr std::string_view kPrefix = "checkpoint-";

using distributed::Board;

uint64_t KeyOf(const Options& options) { return FoldKey(0, options.output_dir) | 1; }

}  // namespace

OutputFolder::OutputFolder(const Options& options) : options_(options) {
  if (distributed::IsRankZero() && IsFolder(options.output_dir)) lock_.emplace(options.output_dir);
  distributed::Barrier("waiting for the output folder");
  const Board* board = Board::OfRank();
  began_ = board != nullptr && board->run().restarts > 0 && board->run().folder == KeyOf(options);
  if (began_) saved_step_ = board->run().saved_step;
}

std::string OutputFolder::CheckpointPath(int64_t step) const {
  return JoinPath(options_.output_dir, absl::StrCat(kPrefix, step));
}

std::vector<int64_t> OutputFolder::Steps() const {
  std::vector<int64_t> steps;
  for (const std::string& name : ListFolder(options_.output_dir)) {
    int64_t step = 0;
    if (name.starts_with(kPrefix) && absl::SimpleAtoi(name.substr(kPrefix.size()), &step) &&
        IsFolder(CheckpointPath(step)))
      steps.push_back(step);
  }
  std::ranges::sort(steps);
  return steps;
}

// True if `path` is one of this folder's checkpoints.
bool OutputFolder::Holds(const std::string& path) const {
  return std::ranges::any_of(Steps(), [&](int64_t step) {
    std::error_code ignored;
    return std::filesystem::equivalent(path, CheckpointPath(step), ignored);
  });
}

std::optional<Checkpoint> OutputFolder::FindResume() const {
  const std::string wanted = saved_step_ > 0 ? "latest" : options_.resume_from_checkpoint;
  if (wanted.empty()) return std::nullopt;
  if (wanted != "latest") return Checkpoint(wanted);
  std::vector<int64_t> steps = Steps();
  if (saved_step_ > 0) std::erase_if(steps, [&](int64_t step) { return step > saved_step_; });
  for (const int64_t step : std::views::reverse(steps)) {
    try {
      return Checkpoint(CheckpointPath(step));
    } catch (const NewerFormat&) {
      throw;
    } catch (const Error& error) {
      Require(step != steps.front(), "no checkpoint is whole: ", error.what(),
              "; remove them to start afresh");
      Note(absl::StrCat("Passing over a damaged checkpoint: ", error.what()));
    }
  }
  return std::nullopt;
}

void OutputFolder::CheckMayWrite(const std::optional<Checkpoint>& resume) const {
  const std::string& folder = options_.output_dir;
  Require(!IsFile(folder), "--output_dir=", folder, " is a file");
  Require(!ProgramFolder::Is(folder), folder,
          " holds a compiled program; choose another --output_dir");
  if (began_ || (resume && Holds(resume->folder()))) return;
  Require(options_.overwrite_output_dir || !models::HoldsModel(folder), folder,
          " already holds a model; choose another --output_dir, or pass --overwrite_output_dir");
  Require(options_.overwrite_output_dir || Steps().empty(), folder,
          " already holds checkpoints; pass --resume_from_checkpoint=latest to go on, or "
          "--overwrite_output_dir to remove them");
  for (const std::string& source :
       {options_.model_name_or_path, options_.config_name, options_.tokenizer_name}) {
    Require(!Holds(source), "--overwrite_output_dir would remove ", source,
            ", which this run starts from; choose another --output_dir");
  }
}

int64_t OutputFolder::Begin(const std::optional<Checkpoint>& resume) {
  if (!lock_) {
    lock_.emplace(options_.output_dir);
    CheckMayWrite(resume);  // Another run may have come and gone.
  }
  if (const Board* board = Board::OfRank()) {
    board->run().saved_step = saved_step_;
    board->run().folder = KeyOf(options_);
  }
  // What a killed save left behind.
  for (const std::string& name : ListFolder(options_.output_dir)) {
    if (name.ends_with(".incomplete") &&
        (name.starts_with(kPrefix) || name.starts_with(models::kWeightsFile)))
      RemoveAll(JoinPath(options_.output_dir, name));
  }
  if (resume && Holds(resume->folder())) return resume->state()["step"].AsInt();
  for (const int64_t step : Steps()) RemoveCheckpoint(CheckpointPath(step));
  return 0;
}

void OutputFolder::CheckShared() const {
  distributed::Barrier("waiting for the output folder");
  if (options_.nproc == 1 || options_.save_strategy == "no") return;
  const std::string name = absl::StrCat(kPrefix, "probe-", std::random_device()(), ".incomplete");
  if (distributed::IsRankZero()) WriteFile(JoinPath(options_.output_dir, name), "");
  const std::string probe =
      JoinPath(options_.output_dir, distributed::GatherText(name, "checking the output folder")[0]);
  const std::vector<std::string> seen =
      distributed::GatherText(IsFile(probe) ? "yes" : "", "checking the output folder");
  if (distributed::IsRankZero()) RemoveAll(probe);
  const auto blind = std::ranges::find(seen, "");
  Require(blind == seen.end(), "rank ", blind - seen.begin(),
          " does not see what rank 0 writes to --output_dir=", options_.output_dir,
          "; checkpoints need storage that all hosts share, or pass --save_strategy=no");
}

void OutputFolder::AfterSave(int64_t newest, int64_t best) const {
  if (const Board* board = Board::OfRank()) board->run().saved_step = newest;
  if (options_.save_total_limit == 0) return;
  std::vector<int64_t> steps = Steps();
  // Later ones are from before a resume, and this run will reach them.
  std::erase_if(steps, [&](int64_t step) { return step > newest; });
  int64_t excess = std::ssize(steps) - options_.save_total_limit;
  for (const int64_t step : steps) {
    if (step != newest && step != best && excess-- > 0) RemoveCheckpoint(CheckpointPath(step));
  }
}

}  // namespace lockstep::trainer
