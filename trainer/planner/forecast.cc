#include "trainer/planner/forecast.h"

#include <numeric>

#include "absl/strings/str_format.h"
#include "core/memory/buffer.h"
#include "distributed/buckets.h"
#include "ops/state/parameter.h"
#include "trainer/loop/inference.h"

namespace lockstep::trainer {
namespace {

constexpr int64_t kMiB = 1 << 20;

// Of one rank, in a second.
struct Speeds {
  double flops;
  double memory;
  double network;
};
constexpr Speeds kCpu = {1e11, 1e10, 2e9};
constexpr Speeds kGpu = {3e14, 2e12, 5e10};

double Seconds(const ir::Effort& effort, const Options& options) {
  Speeds speeds = options.execution.device == "cpu" ? kCpu : kGpu;
  if (options.execution.device != "cpu" && !options.precision.fp16 && !options.precision.bf16)
    speeds.flops /= 6;
  return effort.flops / speeds.flops + effort.touched / speeds.memory +
         effort.sent / speeds.network;
}

DimValues LengthsOf(const Feed& feed) {
  DimValues lengths;
  for (const auto& [name, type] : feed.types) {
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (const auto length = type.shape[axis].name())
        lengths[*length] = feed.tensors.at(name).dim(axis).value();
    }
  }
  return lengths;
}

// What is no tensor: code, the programs and their plans, and the tokenizer's tables.
int64_t ProcessBytes(const Setup& setup, const ir::StaticProgram& program) {
  constexpr int64_t kForEachInstruction = 2 << 10;
  constexpr int64_t kTablesOverFiles = 6;
  int64_t bytes = (setup.options().layout.nproc > 1 ? 40 : 30) * kMiB +
                  kForEachInstruction * std::ssize(program.instructions);
  if (setup.context().tokenizer) {
    for (const auto& [name, contents] : setup.context().tokenizer->files())
      bytes += kTablesOverFiles * std::ssize(contents);
  }
  return bytes;
}

}  // namespace

int64_t RankMemory::Peak() const { return std::accumulate(kinds.begin(), kinds.end(), int64_t{0}); }

RankMemory RankForecast::MemoryOf(int rank) const {
  RankMemory own = memory;
  if (rank == 0) own.kinds[RankMemory::kBuffers] += saving;
  return own;
}

RankForecast ForecastRank(Setup& setup, const Workload& workload, int rank) {
  const Options& o = setup.options();
  DryRunRank dry_run(setup, workload, rank);
  const models::Network& model = *dry_run.loaded().model;
  const Feed feed = dry_run.TrainingFeed();
  const ir::Traced traced = ProgramOf(o, dry_run.work(), feed.types);
  RankForecast forecast{.lengths = LengthsOf(feed),
                        .elements = std::vector<int64_t>(o.layout.pipeline_parallel_degree)};
  ir::Footprint& footprint = forecast.footprint =
      ir::Measure(traced.program, forecast.lengths, traced.stages, ScheduleOf(o.layout));
  auto& kinds = forecast.memory.kinds;
  kinds[RankMemory::kWeights] =
      footprint.state[StateKind::kParameter] + footprint.state[StateKind::kConstant];
  kinds[RankMemory::kCopies] = footprint.state[StateKind::kCopy];
  kinds[RankMemory::kGradients] = footprint.state[StateKind::kGradient];
  kinds[RankMemory::kOptimizer] = footprint.state[StateKind::kOptimizer];
  kinds[RankMemory::kActivations] = footprint.activations;
  forecast.memory.offloaded = footprint.offloaded;
  if (workload.longest_held_out()) {
    const Feed held_out = setup
                              .CollateSample(std::vector(o.loop.per_device_eval_batch_size,
                                                         *workload.longest_held_out()))
                              .feed;
    const ir::Traced eval = ProgramOf(o, EvalWork(setup.task(), model), held_out.types);
    const int64_t in_flight = std::min(
        BatchesInFlight(o, setup.task()),
        CeilDiv(workload.held_out_size(), o.loop.per_device_eval_batch_size * o.DataRanks()));
    const int64_t bytes =
        ir::Measure(eval.program, LengthsOf(held_out), eval.stages, ScheduleOf(o.layout), in_flight)
            .activations;
    // Only a compiled function with no stages keeps its memory between calls.
    const bool shares = traced.stages > 1 || o.execution.mode == "eager";
    kinds[RankMemory::kEvaluation] =
        shares ? std::max<int64_t>(0, bytes - footprint.activations) : bytes;
  }

  int64_t largest = 0;
  int64_t gathered = 0;
  for (const Tensor& weight : model.Parameters()) {
    const Parameter& parameter = ParameterOf(weight);
    const int64_t whole = WholeType(weight).bytes();
    for (const int holder : parameter.placement.Holders())
      forecast.elements[holder] += whole / SizeOf(weight.dtype());
    if (parameter.placement.IsHeld()) largest = std::max(largest, weight.type().bytes());
    if (dry_run.loaded().adapter && !weight.requires_grad()) continue;  // It is not saved.
    if (parameter.placement.division) {
      gathered = std::max(gathered, whole + weight.type().bytes());
    } else if (parameter.is_split() || parameter.placement.Holders()[0] != 0 ||
               parameter.placement.expert_rank) {
      gathered = std::max(gathered, whole);
    }
  }
  forecast.saving = traced.stages > 1 || o.execution.mode == "eager"
                        ? std::max<int64_t>(0, gathered - footprint.activations)
                        : gathered;
  // The kernels' packed operands, the staging of transfers, and on a GPU, one weight's gradient.
  const int64_t round = distributed::SizesOfTransfers().round * SizeOf(DType::kI64);
  kinds[RankMemory::kBuffers] =
      std::min(16 * kMiB, footprint.activations / 8) + footprint.staging +
      (o.DataRanks() > 1
           ? std::min(kinds[RankMemory::kGradients], (o.layout.sharding_stage >= 2 ? 4 : 2) * round)
           : 0) +
      (o.execution.device == "cpu" ? 0 : largest);
  // Eager mode has no memory plan, and its allocator leaves gaps.
  if (o.execution.mode == "eager")
    kinds[RankMemory::kBuffers] += std::min(96 * kMiB, footprint.activations / 6);
  kinds[RankMemory::kProcess] =
      o.execution.device == "cpu" ? ProcessBytes(setup, traced.program) : 0;
  forecast.sent = footprint.update.sent;
  for (const auto& [key, effort] : footprint.jobs)
    forecast.sent += effort.sent * static_cast<double>(o.MicroBatches());
  return forecast;
}

Forecast::Forecast(const Options& options, std::vector<RankForecast> stages)
    : stages(std::move(stages)),
      stage_ranks(options.StageRanks()),
      schedule(distributed::MakeSchedule(
          ScheduleOf(options.layout), static_cast<int>(options.layout.pipeline_parallel_degree),
          static_cast<int>(options.layout.virtual_pp_degree), options.MicroBatches())) {
  std::map<distributed::Job, double> durations;
  for (const RankForecast& rank : this->stages) {
    for (const auto& [job, effort] : rank.footprint.jobs) durations[job] = Seconds(effort, options);
    step_seconds = std::max(step_seconds, Seconds(rank.footprint.update, options));
  }
  times = distributed::TimeJobs(
      schedule, [&](const distributed::Job& job) { return durations[{job.kind, job.stage, 0}]; });
  for (const auto& [job, interval] : times)
    pipeline_seconds = std::max(pipeline_seconds, interval.end);
  step_seconds += pipeline_seconds;
}

int64_t Forecast::Peak() const {
  int64_t peak = stages[0].MemoryOf(0).Peak();
  for (const RankForecast& rank : stages) peak = std::max(peak, rank.memory.Peak());
  return peak;
}

double Forecast::IdleShare(size_t stage) const {
  double idle = 0;
  double clock = 0;
  for (const distributed::Job& job : schedule[stage])
    idle += times.at(job).start - std::exchange(clock, times.at(job).end);
  return (idle + pipeline_seconds - clock) / pipeline_seconds;
}

double Forecast::IdleShare() const {
  double sum = 0;
  for (size_t stage = 0; stage < stages.size(); ++stage) sum += IdleShare(stage);
  return sum / static_cast<double>(stages.size());
}

std::string SizeText(double bytes) {
  if (bytes >= 0x1p40) return absl::StrFormat("%.1f TiB", bytes / 0x1p40);
  return bytes >= 0x1p30 ? absl::StrFormat("%.1f GiB", bytes / 0x1p30)
                         : absl::StrFormat("%.1f MiB", bytes / 0x1p20);
}

}  // namespace lockstep::trainer
