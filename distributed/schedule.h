// A pipeline's schedule: a plain list of jobs for each rank.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "distributed/pipeline_schedule.h"

namespace lockstep::distributed {

struct Job {
  // With kWeights, kBackward gives only the gradients that other stages wait for.
  enum Kind : uint8_t { kForward, kBackward, kWeights };

  // As in "F3".
  std::string Name() const { return "FBW"[kind] + std::to_string(micro_batch); }

  auto operator<=>(const Job&) const = default;

  Kind kind;
  int stage;  // It runs on rank stage % ranks.
  int64_t micro_batch;
};

using Schedule = std::vector<std::vector<Job>>;

// Only kVpp takes more than one stage for each rank.
Schedule MakeSchedule(PipelineSchedule kind, int ranks, int stages_per_rank, int64_t micro_batches);

struct JobTimes {
  double forward = 1;
  double backward = 1;
  double weights = 1;
};

struct Interval {
  double start = 0;
  double end = 0;
};

// When each job runs if messages take no time. Throws if the ranks would wait for each other.
std::map<Job, Interval> TimeJobs(const Schedule& schedule,
                                 const std::function<double(const Job&)>& duration);

// How long a step then takes.
double Simulate(const Schedule& schedule, const JobTimes& times = {});

}  // namespace lockstep::distributed
