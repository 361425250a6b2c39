// Trains a recipe on all ranks, or on fewer for comparison.
#pragma once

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

// In a job of its own, into "alone".
inline std::string TrainAlone(const Recipe& recipe, const std::string& flags) {
  if (Rank() != 0) return "";
  Shell("env -i PATH=\"$PATH\" HOME=", ScratchPath(""), " trainer/lockstep ",
        TrainCommand(recipe, ScratchPath("alone")), flags, " --threads=1");
  return Outcome(ScratchPath("alone"));
}

}  // namespace lockstep
