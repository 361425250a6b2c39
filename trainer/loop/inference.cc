#include "trainer/loop/inference.h"

#include <algorithm>
#include <cmath>

#include "ops/ops.h"
#include "ops/placement/redistribute.h"
#include "ops/scopes.h"
#include "serving/folder.h"

namespace lockstep::trainer {
namespace {

Work Inferring(std::string name, const models::Network& model, TensorFunction function) {
  const auto run = [&model, function = std::move(function)](const TensorMap& inputs) {
    const NoGradScope no_grad;
    model.SetTraining(false);
    return function(inputs);
  };
  return {.name = std::move(name), .micro_batch = run, .state = model.Parameters()};
}

class CheckedRunner final : public Runner {
 public:
  CheckedRunner(const Options& options, Work work)
      : options_(options), runner_(MakeRunner(options, std::move(work))) {}

  TensorMap Run(const Feed& feed) override {
    TensorMap outputs = runner_->Run(feed);
    Check(outputs);
    return outputs;
  }

  std::vector<TensorMap> RunStep(const InputTypes& types,
                                 const std::vector<TensorMap>& inputs) override {
    std::vector<TensorMap> all = runner_->RunStep(types, inputs);
    for (const TensorMap& outputs : all) Check(outputs);
    return all;
  }

 private:
  void Check(const TensorMap& outputs) const {
    for (const auto& [name, output] : outputs) {
      const bool logits = name == "logits";
      if (!logits && !name.starts_with(kLossPrefix)) continue;
      // A model may rule out a class with -infinity.
      const auto sound = [&](float value) {
        return std::isfinite(value) || (value < 0 && logits && options_.data.task != "regression");
      };
      Require(std::ranges::all_of(output.ToFloats(), sound), "the model's ",
              logits ? "logits are" : "loss is", " not finite; ",
              options_.precision.fp16 ? "its values are probably too large for fp16, so use --bf16"
                                      : "its weights may be damaged");
    }
  }

  const Options& options_;
  std::unique_ptr<Runner> runner_;
};

}  // namespace

Work EvalWork(const Task& task, const models::Network& model) {
  return Inferring("eval", model,
                   [&](const TensorMap& inputs) { return task.Forward(model, inputs); });
}

// With p ranks, each then works for 4p of 5p - 1 turns. But all keep the outputs until the last,
// and those of a user's own task may be as large as a vocabulary's logits.
int64_t BatchesInFlight(const Options& options, const Task& task) {
  const int64_t ranks = options.layout.pipeline_parallel_degree;
  return ranks == 1 || task.head() == models::Head::kOwn ? ranks : 4 * ranks;
}

Work ForwardWork(const models::Network& model) {
  return Inferring("forward", model,
                   [&](const TensorMap& inputs) { return model.Forward(inputs); });
}

Work GenerateWork(const models::Network& model, bool paged) {
  return Inferring(StepFunctionName(paged), model, [&](const TensorMap& inputs) {
    KvCache cache(inputs);
    const Tensor logits = Replicate(model.NextLogits(inputs, cache));
    TensorMap outputs = cache.outputs();
    outputs["logits"] = logits;
    return outputs;
  });
}

std::unique_ptr<Runner> MakeCheckedRunner(const Options& options, Work work) {
  return std::make_unique<CheckedRunner>(options, std::move(work));
}

}  // namespace lockstep::trainer
