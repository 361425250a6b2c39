#include "trainer/planner/memory_check.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <fstream>

#include "core/memory/accelerator.h"
#include "core/status.h"
#include "distributed/host.h"
#include "trainer/config/flags.h"
#include "trainer/planner/forecast.h"

namespace lockstep::trainer {
namespace {

// A forecast may be a tenth too high, and that must not stop a run that would fit.
constexpr double kDoubt = 1.1;

int64_t HostMemory() {
  struct sysinfo host{};
  if (sysinfo(&host) != 0) return INT64_MAX;
  auto bytes = static_cast<int64_t>(host.totalram * host.mem_unit);
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes + static_cast<int64_t>(host.totalswap * host.mem_unit);
}

// Empty if it fits. All ranks call it.
std::string Excess(const Options& options, int64_t peak) {
  const auto over = [](int64_t needed, int64_t limit, std::string_view who,
                       std::string_view whose) {
    return absl::StrCat(who, " about ", SizeText(static_cast<double>(needed)), ", and ", whose, " ",
                        SizeText(static_cast<double>(limit)));
  };
  const auto exceeds = [](int64_t needed, int64_t limit) {
    return static_cast<double>(needed) > kDoubt * static_cast<double>(limit);
  };
  const std::string rank =
      options.layout.nproc > 1
          ? absl::StrCat("rank ", distributed::Group(distributed::Axis::kWorld).rank(), " needs")
          : "it needs";
  if (const int64_t budget = MemoryBudget(options.memory))
    return peak > budget ? over(peak, budget, rank, "--memory_budget is") : "";
  if (const Accelerator* gpu = AcceleratorOf(CurrentDevice()))
    return exceeds(peak, gpu->Capacity()) ? over(peak, gpu->Capacity(), rank, "its GPU has") : "";
  char host[256] = {};
  gethostname(host, sizeof(host) - 1);
  int64_t together = 0;
  for (const std::string& text :
       distributed::GatherText(Json(Json::Array{host, peak}).ToString(), "adding up the memory")) {
    const Json other = Json::Parse(text);
    if (other.AsArray()[0].AsString() == host) together += other.AsArray()[1].AsInt();
  }
  if (exceeds(together, HostMemory()))
    return over(together, HostMemory(),
                options.layout.nproc > 1 ? absl::StrCat("the ranks on ", host, " need") : rank,
                "the machine has");
  rlimit limit{};
  const bool limited = getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < INT64_MAX;
  const auto allowed = static_cast<int64_t>(limit.rlim_cur);
  return limited && exceeds(peak, allowed) ? over(peak, allowed, rank, "`ulimit -v` allows") : "";
}

int64_t OwnPeak(Setup& setup, const Workload& workload, Options options) {
  options.execution.dump_passes.clear();
  const auto scope = setup.Supposing(std::move(options));
  const int rank = distributed::Group(distributed::Axis::kWorld).rank();
  return ForecastRank(setup, workload, rank).MemoryOf(rank).Peak();
}

// The flags that lower this rank's peak, the most helpful first.
std::string Advice(Setup& setup, const Workload& workload, int64_t peak) {
  const Options o = setup.options();
  std::multimap<int64_t, std::string> helpful;
  const auto suppose = [&](const std::string& flags, const std::function<void(Options&)>& change) {
    Options other = o;
    other.stored = nullptr;
    change(other);
    const int64_t lower =
        CatchErrors([&] { return OwnPeak(setup, workload, other); }).value_or(peak);
    if (lower < peak - peak / 50)
      helpful.emplace(lower,
                      absl::StrCat("\n  ", flags, ": ", SizeText(static_cast<double>(lower))));
  };
  suppose("--recompute", [](Options& other) { other.memory.recompute = true; });
  suppose("--optimize_offload", [](Options& other) { other.memory.optimize_offload = true; });
  for (int stage = o.layout.sharding_stage + 1; stage <= 3 && o.DataRanks() > 1; ++stage)
    suppose(absl::StrCat("--sharding=stage", stage),
            [&](Options& other) { other.layout.sharding_stage = stage; });
  // A degree that does not divide the experts fails, and so is not named.
  for (int64_t degree = o.layout.expert_parallel_degree + 1;
       degree <= o.DataRanks() && setup.family().has_experts; ++degree) {
    if (o.DataRanks() % degree != 0) continue;
    suppose(absl::StrCat("--expert_parallel_degree=", degree),
            [&](Options& other) { other.layout.expert_parallel_degree = degree; });
  }
  if (const int64_t batch = o.loop.per_device_train_batch_size; batch > 1) {
    const int64_t global = batch * o.MicroBatches() * o.DataRanks();
    suppose(absl::StrCat("--per_device_train_batch_size=1 --global_batch_size=", global),
            [&](Options& other) {
              other.loop.per_device_train_batch_size = 1;
              other.loop.global_batch_size = global;
            });
  }
  suppose("--per_device_eval_batch_size=1",
          [](Options& other) { other.loop.per_device_eval_batch_size = 1; });
  suppose(o.precision.fp16 ? "--fp16_opt_level=O2" : "--bf16 --fp16_opt_level=O2",
          [](Options& other) {
            other.precision.bf16 = !other.precision.fp16;
            other.precision.fp16_opt_level = "O2";
          });
  if (o.adapter.use_peft && !o.adapter.load_in_4bit) {
    suppose("--load_in_4bit", [](Options& other) {
      other.adapter.load_in_4bit = true;
      other.adapter.load_in_8bit = false;
    });
  }
  std::string advice =
      helpful.empty() ? "" : " A rank's peak with each of these flags, which also combine:";
  for (const auto& [lower, line] : helpful) advice += line;
  return advice +
         "\n  `lockstep plan --nproc=N --memory_budget=SIZE` lists the layouts that fit on more "
         "ranks.";
}

}  // namespace

void CheckMemory(Setup& setup, const Workload& workload) {
  // What cannot be compiled may still run eagerly, and any real fault shows in the first step.
  const absl::StatusOr<int64_t> peak =
      CatchErrors([&] { return OwnPeak(setup, workload, setup.options()); });
  if (MemoryBudget(setup.options().memory) > 0)
    WithContext("--memory_budget needs a plan of the run", [&] { OrThrow(peak.status()); });
  const std::string excess = Excess(setup.options(), peak.value_or(0));
  if (!excess.empty())
    Fail(ErrorKind::kResourceExhausted, "the run would be out of memory: ", excess, ".",
         Advice(setup, workload, peak.value_or(0)));
}

}  // namespace lockstep::trainer
