// Predicts a training job's memory, traffic and time from its ranks' compiled programs.
#pragma once

#include <array>

#include "static/footprint.h"
#include "trainer/rehearsed_rank.h"

namespace lockstep::trainer {

// In bytes.
struct RankMemory {
  enum Kind : uint8_t {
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
  int64_t saving = 0;
  double sent = 0;  // In a step.
  DimValues lengths;
  ir::Footprint footprint;
  std::vector<int64_t> elements;  // Of the weights on each pipeline rank.
};

RankForecast ForecastRank(Job& job, const Workload& workload, int rank);

// The times come from nominal speeds, and serve only to compare.
struct Forecast {
  // `stages` has the first rank of each pipeline rank, which holds no less than the others.
  Forecast(const Options& options, std::vector<RankForecast> stages);

  const RankForecast& OfRank(int64_t rank) const {
    return stages[rank / tensor_degree % stages.size()];
  }
  int64_t Peak() const;

  // Of the pipeline's time. The first is of one pipeline rank.
  double IdleShare(size_t stage) const;
  double IdleShare() const;

  std::vector<RankForecast> stages;
  int64_t tensor_degree;
  distributed::Schedule schedule;
  std::map<distributed::Job, distributed::Interval> times;
  double pipeline_seconds = 0;
  double step_seconds = 0;
};

// As in "1.5 GiB".
std::string SizeText(double bytes);

}  // namespace lockstep::trainer
