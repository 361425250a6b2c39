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

class EagerRunner final : public Runner {
 public:
  explicit EagerRunner(Work work) : work_(std::move(work)) {}

  TensorMap Run(const Feed& feed) override {
    const StepState* step = CurrentStep();
    return RunWork(work_, feed.tensors,
                   step == nullptr || step->micro_batch + 1 == step->micro_batches);
  }

 private:
  Work work_;
};

class StaticRunner final : public Runner {
 public:
  StaticRunner(const Options& options, Work work) : options_(options), work_(std::move(work)) {}

  TensorMap Run(const Feed& feed) override {
    auto found = std::ranges::find(programs_, feed.types, &Program::first);
    if (found == programs_.end())
      found = programs_.emplace(found, feed.types, CompileFor(feed.types));
    return found->second(feed.tensors);
  }

 private:
  using Program = std::pair<InputTypes, CompiledFunction>;

  CompiledFunction CompileFor(const InputTypes& types) const {
    CompileOptions compile{.micro_batches = work_.micro_batches};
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
