#include "trainer/planner/layout_search.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/status.h"
#include "ops/state/parameter.h"
#include "ops/state/split_weights.h"
#include "trainer/config/flags.h"

namespace lockstep::trainer {
namespace {

class Search {
 public:
  Search(Setup& setup, const Workload& workload, const Options& given)
      : setup_(setup), workload_(workload), given_(given) {
    for (const Tensor& weight : setup.BuildModel().model->Parameters()) {
      elements_ += NumElements(weight.shape()).value();
      if (const std::optional<ExpertIndex>& expert = ParameterOf(weight).expert) {
        experts_ = expert->count;
        expert_elements_ += NumElements(weight.shape()).value();
      }
      blocks_.insert(BlockOf(weight.name()));
    }
  }

  std::vector<FittingLayout> Run() {
    for (const int64_t tensor : Degrees(
             "tensor_parallel_degree", given_.layout.tensor_parallel_degree, given_.layout.nproc)) {
      for (const int64_t pipeline :
           Degrees("pipeline_parallel_degree", given_.layout.pipeline_parallel_degree,
                   given_.layout.nproc / tensor)) {
        for (const int64_t context :
             Degrees("context_parallel_degree", given_.layout.context_parallel_degree,
                     setup_.context().pads_rows ? 1 : given_.layout.nproc / tensor / pipeline)) {
          if (given_.layout.nproc % (tensor * pipeline * context) != 0 ||
              pipeline > std::ssize(blocks_))
            continue;
          // More context ranks send more, and save only activations.
          activations_ = budget_;
          bool fits_plainly = false;
          for (const int64_t expert :
               Degrees("expert_parallel_degree", given_.layout.expert_parallel_degree,
                       std::gcd(experts_, given_.layout.nproc / tensor / pipeline / context)))
            fits_plainly |= TryDegrees(tensor, pipeline, context, expert);
          if (fits_plainly || activations_ < budget_ / 8) break;
        }
      }
    }
    std::ranges::stable_sort(found_, {}, &FittingLayout::step_seconds);
    return found_;
  }

 private:
  enum Fit : uint8_t { kFits, kTooMuchState, kTooManyActivations, kImpossible };

  std::vector<int64_t> Degrees(std::string_view flag, int64_t value, int64_t ranks) const {
    if (given_.Given(flag)) return {value};
    std::vector<int64_t> degrees;
    for (int64_t degree = 1; degree <= ranks; ++degree) {
      if (ranks % degree == 0) degrees.push_back(degree);
    }
    return degrees;
  }

  // True if a layout fits with no recompute or offload but what was given.
  bool TryDegrees(int64_t tensor, int64_t pipeline, int64_t context, int64_t expert) {
    const int zero_stages =
        given_.Given("sharding") || given_.layout.nproc == tensor * pipeline * context ? 1 : 4;
    bool fits_plainly = false;
    for (const bool offload : {false, true}) {
      int enough = zero_stages;  // The least ZeRO (sharding) stage that has fitted.
      for (const bool recompute : {false, true}) {
        if ((recompute && given_.Given("recompute")) ||
            (offload && given_.Given("optimize_offload")))
          continue;
        for (int zero_stage = 0; zero_stage < enough; ++zero_stage) {
          std::vector<std::string> flags = {absl::StrCat("--tensor_parallel_degree=", tensor),
                                            absl::StrCat("--pipeline_parallel_degree=", pipeline)};
          if (context > 1) flags.push_back(absl::StrCat("--context_parallel_degree=", context));
          if (expert > 1) flags.push_back(absl::StrCat("--expert_parallel_degree=", expert));
          if (zero_stage > 0) flags.push_back(absl::StrCat("--sharding=stage", zero_stage));
          if (recompute) flags.emplace_back("--recompute=true");
          if (offload) flags.emplace_back("--optimize_offload=true");
          if (!given_.Given("global_batch_size"))
            flags.push_back(absl::StrCat("--global_batch_size=", global_batch_));
          const Fit outcome = CatchErrors([&] { return Try(flags); }).value_or(kImpossible);
          if (outcome == kImpossible) return fits_plainly;
          if (outcome == kFits) enough = zero_stage;
          fits_plainly = fits_plainly || (outcome == kFits && !recompute && !offload);
          if (outcome == kTooManyActivations) break;
        }
      }
      if (enough < zero_stages) break;
    }
    return fits_plainly;
  }

  // From the count of weights alone, which spares most compiling.
  double LeastState(const Options& o) const {
    const int stage = o.layout.sharding_stage;
    const int64_t expert = o.layout.expert_parallel_degree;
    // Tensor ranks hold experts whole, and ZeRO leaves alone what expert ranks have shared out.
    return (BytesOfElement(o, stage) * static_cast<double>(elements_ - expert_elements_) /
                static_cast<double>(o.layout.tensor_parallel_degree) +
            BytesOfElement(o, expert > 1 ? 0 : stage) * static_cast<double>(expert_elements_) /
                static_cast<double>(expert)) /
           static_cast<double>(o.layout.pipeline_parallel_degree);
  }

  static double BytesOfElement(const Options& o, int zero_stage) {
    const auto share = [&](int from_stage) {
      return zero_stage >= from_stage ? 1 / static_cast<double>(o.DataRanks()) : 1;
    };
    const double moments =
        o.memory.optimize_offload || o.optimizer.optim == "sgd" ? 0 : 8 * share(1);
    const double sums =
        o.execution.gradient_sum == "exact" && o.MicroBatches() * o.DataRanks() > 2 ? 8 : 4;
    return 2 * share(3) + sums * share(2) + moments;
  }

  Fit Try(const std::vector<std::string>& flags) {
    Options options = given_;
    if (!options.Given("global_batch_size")) options.given.erase("gradient_accumulation_steps");
    Faults faults;
    const Options chosen = ParseFlags(kTrain, flags, faults);
    faults.Throw();
    for (const std::string& name : chosen.given) SetFlag(options, name, FlagText(chosen, name));
    SettleFlags(options);
    if (LeastState(options) > static_cast<double>(budget_)) return kTooMuchState;
    const auto scope = setup_.Supposing(options);
    // Only three pipeline stages are compiled: the two ends, and the heaviest between them, which
    // stands for all the others.
    const auto count = static_cast<int>(options.layout.pipeline_parallel_degree);
    std::vector<RankForecast> stages(count);
    int middle = 0;
    for (int turn = 0; turn < std::min(count, 3); ++turn) {
      if (turn == 2) {
        const std::vector<int64_t>& elements = stages[0].elements;
        middle = static_cast<int>(std::max_element(elements.begin() + 1, elements.end() - 1) -
                                  elements.begin());
      }
      const int stage = turn == 1 ? count - 1 : middle;
      stages[stage] =
          ForecastRank(setup_, workload_, stage * static_cast<int>(options.StageRanks()));
      const RankMemory memory = stages[stage].MemoryOf(stage);
      if (turn == 0 && options.memory.recompute == given_.memory.recompute)
        activations_ = memory.kinds[RankMemory::kActivations];
      // Under --sharding=stage3 the activations include gathered weights, but that is the last to
      // be tried.
      if (memory.Peak() > budget_)
        return memory.kinds[RankMemory::kActivations] > budget_ ? kTooManyActivations
                                                                : kTooMuchState;
    }
    for (int stage = 1; stage < count - 1; ++stage) {
      if (stage == middle) continue;
      stages[stage] = stages[middle];
      stages[stage].footprint.jobs.clear();
      for (const auto& [job, effort] : stages[middle].footprint.jobs)
        stages[stage].footprint.jobs[{job.kind, job.stage - middle + stage, 0}] = effort;
    }
    const Forecast forecast(options, std::move(stages));
    found_.push_back({flags, forecast.Peak(), forecast.IdleShare(),
                      std::ranges::max(forecast.stages, {}, &RankForecast::sent).sent,
                      forecast.step_seconds, options.RoundingNote().empty()});
    return kFits;
  }

  Setup& setup_;
  const Workload& workload_;
  const Options& given_;
  const int64_t budget_ = MemoryBudget(given_.memory);
  const int64_t global_batch_ = given_.loop.per_device_train_batch_size *
                                given_.loop.gradient_accumulation_steps * given_.DataRanks();
  int64_t elements_ = 0;
  int64_t activations_ = 0;      // Of the latest layout that was planned without added recompute.
  int64_t expert_elements_ = 0;  // Those among them.
  int64_t experts_ = 1;          // In a layer.
  std::set<std::string> blocks_;
  std::vector<FittingLayout> found_;
};

}  // namespace

std::vector<FittingLayout> FindLayouts(Setup& setup, const Workload& workload,
                                       const Options& given) {
  return Search(setup, workload, given).Run();
}

}  // namespace lockstep::trainer
