// Predicts a training run's memory, traffic and time from its ranks' compiled programs.
#pragma once

#include <array>

#include "static/exec/footprint.h"
#include "trainer/planner/dry_run_rank.h"

namespace lockstep::trainer {

// One rank's memory at its peak, in bytes.
struct RankMemory {
  enum Category : uint8_t {
    kWeights,
    kCopies,
    kGradients,
    kOptimizer,
    kActivations,
    kEvaluation,
    kBuffers,
    kProcess,
    kKinds
  };
  static constexpr std::array<std::string_view, kKinds> kNames = {
      "weights",     "copies",     "gradients", "optimizer",
      "activations", "evaluation", "buffers",   "process"};

  int64_t Peak() const;

  std::array<int64_t, kKinds> kinds{};
  int64_t offloaded = 0;
};

struct RankForecast {
  // Rank 0 needs more, since it gathers the model to save it.
  RankMemory MemoryOf(int rank) const;

  RankMemory memory;
  int64_t saving = 0;  // The bytes that gathering the model adds on rank 0.
  double sent = 0;     // Bytes in a step.
  DimValues lengths;
  ir::Footprint footprint;
  std::vector<int64_t> elements;  // The count of weights on each pipeline rank.
};

RankForecast ForecastRank(Setup& setup, const Workload& workload, int rank);

// The forecast for all ranks. Its times come from nominal speeds, and serve only to compare.
struct Forecast {
  // `stages` has one forecast for each place in the pipeline: that of the first rank there, which
  // holds no less than the others.
  Forecast(const Options& options, std::vector<RankForecast> stages);

  const RankForecast& OfRank(int64_t rank) const {
    return stages[rank / stage_ranks % stages.size()];
  }
  int64_t Peak() const;

  // The share of the pipeline's time that one pipeline rank is idle, and that all of them are.
  double IdleShare(size_t stage) const;
  double IdleShare() const;

  std::vector<RankForecast> stages;
  int64_t stage_ranks;
  distributed::Schedule schedule;
  std::map<distributed::Job, distributed::Interval> times;
  double pipeline_seconds = 0;
  double step_seconds = 0;
};

// As in "1.5 GiB".
std::string SizeText(double bytes);

}  // namespace lockstep::trainer
