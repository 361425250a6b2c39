#include "trainer/runner.h"

#include <algorithm>

#include "core/status.h"
#include "distributed/host.h"
#include "io/file.h"
#include "ops/step_state.h"
#include "static/compile.h"
#include "trainer/precision.h"

namespace lockstep::trainer {
namespace {

TensorMap RunWork(const Work& work, const TensorMap& inputs, bool ends_step) {
  TensorMap outputs = work.micro_batch(inputs);
  if (work.update && ends_step) outputs.merge(work.update());
  return outputs;
}

PipelineSchedule ScheduleNamed(const std::string& name) {
  if (name == "FThenB") return PipelineSchedule::kFThenB;
  if (name == "VPP") return PipelineSchedule::kVpp;
  return name == "ZBH1" ? PipelineSchedule::kZbh1 : PipelineSchedule::k1F1B;
}

class EagerRunner final : public Runner {
 public:
  explicit EagerRunner(Work work) : work_(std::move(work)) {}

  TensorMap Run(const Feed& feed) override { return RunWork(work_, feed.tensors, true); }

  std::vector<TensorMap> RunStep(const InputTypes& /*types*/,
                                 const std::vector<TensorMap>& inputs) override {
    return ForEachMicroBatch(inputs, [&](const TensorMap& batch) {
      return RunWork(work_, batch, &batch == &inputs.back());
    });
  }

 private:
  Work work_;
};

class StaticRunner final : public Runner {
 public:
  StaticRunner(const Options& options, Work work) : options_(options), work_(std::move(work)) {}

  TensorMap Run(const Feed& feed) override { return ProgramFor(feed.types)(feed.tensors); }

  std::vector<TensorMap> RunStep(const InputTypes& types,
                                 const std::vector<TensorMap>& inputs) override {
    return ProgramFor(types).RunStep(inputs);
  }

 private:
  using Program = std::pair<InputTypes, CompiledFunction>;

  const CompiledFunction& ProgramFor(const InputTypes& types) {
    const auto found = std::ranges::find(programs_, types, &Program::first);
    return found != programs_.end() ? found->second
                                    : programs_.emplace_back(types, CompileFor(types)).second;
  }

  CompiledFunction CompileFor(const InputTypes& types) const {
    CompileOptions compile{.micro_batches = work_.micro_batches,
                           .schedule = ScheduleNamed(options_.pipeline_schedule)};
    int passes = 0;
    if (!options_.dump_passes.empty() && distributed::IsRankZero()) {
      MakeFolders(options_.dump_passes);
      compile.after_pass = [&](std::string_view pass, const std::string& text) {
        const std::string variant = programs_.empty() ? "" : absl::StrCat(programs_.size() + 1);
        WriteFile(JoinPath(options_.dump_passes,
                           absl::StrCat(work_.name, variant, ".", passes++, ".", pass, ".txt")),
                  text);
      };
    }
    return OrThrow(Compile([&](const TensorMap& inputs) { return RunWork(work_, inputs, true); },
                           types, compile));
  }

  const Options& options_;
  Work work_;
  std::vector<Program> programs_;
};

}  // namespace

std::unique_ptr<Runner> MakeRunner(const Options& options, Work work) {
  work.micro_batch = [plain = std::move(work.micro_batch),
                      casts = AutocastOf(options)](const TensorMap& inputs) {
    const amp::AutocastScope autocast(casts);
    return plain(inputs);
  };
  if (options.mode == "eager") return std::make_unique<EagerRunner>(std::move(work));
  return std::make_unique<StaticRunner>(options, std::move(work));
}

}  // namespace lockstep::trainer
