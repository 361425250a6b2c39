// Trains a recipe on all ranks, or on fewer for comparison.
#pragma once

#include <cstdio>
#include <utility>

#include "distributed/communicator.h"
#include "distributed/host.h"
#include "distributed/mpi_world.h"
#include "tests/support/recipes.h"

namespace lockstep {

inline int Ranks() { return distributed::MpiWorld()->size(); }
inline int Rank() { return distributed::MpiWorld()->rank(); }

inline void AwaitAllRanks() {
  const distributed::Mesh mesh(distributed::MpiWorld());
  distributed::Barrier("waiting for all ranks of the test");
}

// TrainCommand without the command.
inline std::string TrainFlags(const Recipe& recipe, const std::string& out) {
  return TrainCommand(recipe, out).substr(std::string_view("train").size());
}

struct Verdict {
  absl::Status status;
  std::string report;  // On rank 0.
};

inline Verdict VerifyOnAllRanks(const std::string& flags, const TrainerSpec& spec = {}) {
  setenv("LOCKSTEP_CACHE", ScratchPath("cache").c_str(), 1);
  std::ostringstream out;
  const absl::Status status =
      trainer::RunCommand(absl::StrSplit("verify " + flags, ' ', absl::SkipEmpty()), out, spec)
          .status();
  return {status, out.str()};
}

// Each returns the outcome on rank 0, and "" on the others.
inline std::string TrainOnAllRanks(const Recipe& recipe, const std::string& flags) {
  Lockstep(TrainCommand(recipe, ScratchPath("out")), flags);
  if (Rank() != 0) return "";
  // Runs in which fp16 skips every step would agree too easily.
  EXPECT_THAT(ReadFile(ScratchPath("out/metrics.jsonl")),
              testing::ContainsRegex("\"grad_norm\": [0-9]"))
      << flags;
  return Outcome(ScratchPath("out"));
}

// Trains in a job of its own, into "alone", while the ranks go on. Only rank 0 starts one.
class AloneRun {
 public:
  AloneRun(const Recipe& recipe, const std::string& flags) {
    if (Rank() != 0) return;
    const std::string command = absl::StrCat(
        "env -i PATH=\"$PATH\" HOME=", ScratchPath(""), " trainer/lockstep ",
        TrainCommand(recipe, ScratchPath("alone")), flags, " --threads=1 >", log_, " 2>&1");
    job_ = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
    Require(job_ != nullptr, "cannot start a shell");
  }
  AloneRun(const AloneRun&) = delete;
  AloneRun& operator=(const AloneRun&) = delete;
  ~AloneRun() {
    if (job_ != nullptr) pclose(job_);
  }

  // Throws the job's output if it fails.
  std::string Finish() {
    if (job_ == nullptr) return "";
    if (pclose(std::exchange(job_, nullptr)) != 0) Fail(ReadFile(log_));
    return Outcome(ScratchPath("alone"));
  }

 private:
  const std::string log_ = ScratchPath("alone.log");
  FILE* job_ = nullptr;
};

inline std::string TrainAlone(const Recipe& recipe, const std::string& flags) {
  return AloneRun(recipe, flags).Finish();
}

}  // namespace lockstep
