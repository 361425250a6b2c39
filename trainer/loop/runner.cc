#include "trainer/loop/runner.h"

#include <algorithm>

#include "distributed/host.h"
#include "io/file.h"
#include "ops/core/step_state.h"
#include "ops/state/encoded_weight.h"
#include "serving/folder.h"
#include "static/lowering.h"
#include "trainer/config/precision.h"

namespace lockstep::trainer {
namespace {

TensorMap RunWork(const Options& options, const Work& work, const TensorMap& inputs,
                  bool ends_step) {
  TensorMap outputs;
  {
    const amp::AutocastScope autocast(AutocastOf(options));
    outputs = work.micro_batch(inputs);
  }
  if (work.update && ends_step) outputs.merge(work.update());
  return outputs;
}

ir::Traced StoredProgram(const Options& options, const Work& work, const InputTypes& types) {
  const ProgramFolder& folder = *options.stored;
  const int rank =
      options.command == kTrain ? distributed::Group(distributed::Axis::kWorld).rank() : 0;
  std::vector<ir::StaticProgram> programs = folder.Function(work.name, rank);
  const auto found = std::ranges::find(programs, types, &ir::StaticProgram::Inputs);
  Require(found != programs.end(), folder.path(), " has no '", work.name,
          "' for this task's inputs");
  ir::Traced traced{
      std::move(*found), folder.Tensors(),
      static_cast<int>(options.layout.pipeline_parallel_degree * options.layout.virtual_pp_degree)};
  for (const Tensor& tensor : work.state) traced.state[tensor.name()] = Stored(tensor);
  return traced;
}

class EagerRunner final : public Runner {
 public:
  EagerRunner(const Options& options, Work work) : options_(options), work_(std::move(work)) {}

  TensorMap Run(const Feed& feed) override { return RunWork(options_, work_, feed.tensors, true); }

  std::vector<TensorMap> RunStep(const InputTypes& /*types*/,
                                 const std::vector<TensorMap>& inputs) override {
    return ForEachMicroBatch(inputs, [&](const TensorMap& batch) {
      return RunWork(options_, work_, batch, &batch == &inputs.back());
    });
  }

 private:
  const Options& options_;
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
  using Compiled = std::pair<InputTypes, CompiledFunction>;

  const CompiledFunction& ProgramFor(const InputTypes& types) {
    const auto found = std::ranges::find(programs_, types, &Compiled::first);
    if (found != programs_.end()) return found->second;
    ir::Traced traced = ProgramOf(options_, work_, types, static_cast<int>(programs_.size()));
    return programs_
        .emplace_back(types, ir::Linker::Link(std::move(traced), ScheduleOf(options_.layout)))
        .second;
  }

  const Options& options_;
  Work work_;
  std::vector<Compiled> programs_;
};

}  // namespace

PipelineSchedule ScheduleOf(const LayoutFlags& layout) {
  const std::string& name = layout.pipeline_schedule;
  if (name == "FThenB") return PipelineSchedule::kFThenB;
  if (name == "VPP") return PipelineSchedule::kVpp;
  return name == "ZBH1" ? PipelineSchedule::kZbh1 : PipelineSchedule::k1F1B;
}

ir::Traced ProgramOf(const Options& options, const Work& work, const InputTypes& types,
                     int variant) {
  if (options.stored) return StoredProgram(options, work, types);
  CompileOptions compile{.micro_batches = work.micro_batches,
                         .schedule = ScheduleOf(options.layout)};
  int passes = 0;
  if (!options.execution.dump_passes.empty() && distributed::IsRankZero()) {
    MakeFolders(options.execution.dump_passes);
    compile.after_pass = [&](std::string_view pass, const std::string& text) {
      const std::string name = absl::StrCat(work.name, variant > 0 ? absl::StrCat(variant + 1) : "",
                                            ".", passes++, ".", pass, ".txt");
      WriteFile(JoinPath(options.execution.dump_passes, name), text);
    };
  }
  const auto function = [&](const TensorMap& inputs) {
    return RunWork(options, work, inputs, true);
  };
  if (options.command != kInference) return ir::Lower(function, types, compile);
  ir::Traced traced = ir::Trace(function, types);
  const std::string& quantize = options.output.quantize;
  ir::Freeze(traced, options.execution.device == "cpu", compile,
             {quantize.empty() ? 0 : (quantize == "int8" ? 8 : 4), work.vocabulary});
  return traced;
}

std::unique_ptr<Runner> MakeRunner(const Options& options, Work work) {
  if (options.execution.mode == "eager")
    return std::make_unique<EagerRunner>(options, std::move(work));
  return std::make_unique<StaticRunner>(options, std::move(work));
}

}  // namespace lockstep::trainer
