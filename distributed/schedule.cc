#include "distributed/schedule.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/memory/buffer.h"

namespace lockstep::distributed {
namespace {

// How many forward jobs come before forward and backward alternate.
int64_t WarmUp(PipelineSchedule kind, int rank, int ranks, int stages_per_rank, int64_t jobs) {
  if (kind == PipelineSchedule::kFThenB) return jobs;
  const int later = ranks - 1 - rank;
  return std::min<int64_t>(
      jobs, stages_per_rank == 1 ? later : 2 * later + (stages_per_rank - 1) * ranks);
}

std::vector<Job> JobsOf(PipelineSchedule kind, int rank, int ranks, int stages_per_rank,
                        int64_t micro_batches) {
  // Micro-batches go through a rank's stages in groups of `ranks`. A short last group is scheduled
  // as a whole one, and leaving jobs out cannot make the rest wait for each other.
  const int64_t count =
      stages_per_rank * (stages_per_rank == 1 ? micro_batches : RoundUp(micro_batches, ranks));
  std::vector<Job> jobs;
  const auto add = [&](Job::Kind job, int64_t index) {
    const auto turn = static_cast<int>(index / ranks % stages_per_rank);
    const int64_t micro_batch = index / ranks / stages_per_rank * ranks + index % ranks;
    if (micro_batch >= micro_batches) return;
    jobs.push_back({job, (job == Job::kForward ? turn : stages_per_rank - 1 - turn) * ranks + rank,
                    micro_batch});
  };
  const int64_t warm_up = WarmUp(kind, rank, ranks, stages_per_rank, count);
  for (int64_t i = 0; i < warm_up; ++i) add(Job::kForward, i);
  for (int64_t i = 0; i < count + rank; ++i) {
    if (i + warm_up < count) add(Job::kForward, i + warm_up);
    if (i < count) add(Job::kBackward, i);
    if (kind == PipelineSchedule::kZbh1 && i >= rank) add(Job::kWeights, i - rank);
  }
  return jobs;
}

}  // namespace

Schedule MakeSchedule(PipelineSchedule kind, int ranks, int stages_per_rank,
                      int64_t micro_batches) {
  Require(stages_per_rank == 1 || kind == PipelineSchedule::kVpp,
          "only the VPP schedule puts several stages on a rank");
  Schedule schedule;
  for (int rank = 0; rank < ranks; ++rank)
    schedule.push_back(JobsOf(kind, rank, ranks, stages_per_rank, micro_batches));
  return schedule;
}

std::map<Job, Interval> TimeJobs(const Schedule& schedule,
                                 const std::function<double(const Job&)>& duration) {
  int last_stage = 0;
  for (const Job& job : schedule.back()) last_stage = std::max(last_stage, job.stage);
  const auto awaited = [&](Job job) {
    if (job.kind == Job::kWeights) return Job{Job::kBackward, job.stage, job.micro_batch};
    if (job.kind == Job::kBackward && job.stage == last_stage)
      return Job{Job::kForward, job.stage, job.micro_batch};
    job.stage += job.kind == Job::kForward ? -1 : 1;
    return job;
  };
  std::map<Job, Interval> times;
  std::vector<size_t> next(schedule.size());
  std::vector<double> clocks(schedule.size());
  for (bool moved = true; std::exchange(moved, false);) {
    for (size_t rank = 0; rank < schedule.size(); ++rank) {
      for (; next[rank] < schedule[rank].size(); ++next[rank], moved = true) {
        const Job& job = schedule[rank][next[rank]];
        const Job before = awaited(job);
        if (before.stage >= 0 && !times.contains(before)) break;
        const double start = std::max(clocks[rank], before.stage >= 0 ? times[before].end : 0);
        times[job] = {start, clocks[rank] = start + duration(job)};
      }
    }
  }
  for (size_t rank = 0; rank < schedule.size(); ++rank) {
    if (next[rank] < schedule[rank].size())
      Fail("the schedule would hang: rank ", rank, " never starts ",
           schedule[rank][next[rank]].Name());
  }
  return times;
}

double Simulate(const Schedule& schedule, const JobTimes& times) {
  const double durations[] = {times.forward, times.backward, times.weights};
  double end = 0;
  for (const auto& [job, interval] :
       TimeJobs(schedule, [&](const Job& job) { return durations[job.kind]; }))
    end = std::max(end, interval.end);
  return end;
}

}  // namespace lockstep::distributed
