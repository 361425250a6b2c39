#include "trainer/inference.h"

#include "ops/divided.h"
#include "ops/scopes.h"

namespace lockstep::trainer {
namespace {

Work Inferring(std::string name, const models::Model& model, TensorFunction function) {
  const auto run = [&model, function = std::move(function)](const TensorMap& inputs) {
    const NoGradScope no_grad;
    model.SetTraining(false);
    return function(inputs);
  };
  return {.name = std::move(name), .micro_batch = run, .state = model.Parameters()};
}

}  // namespace

Work EvalWork(const Task& task, const models::Model& model) {
  return Inferring("eval", model,
                   [&](const TensorMap& inputs) { return task.Forward(model, inputs); });
}

Work ForwardWork(const models::Model& model) {
  return Inferring("forward", model,
                   [&](const TensorMap& inputs) { return model.Forward(inputs); });
}

Work GenerateWork(const models::Model& model) {
  return Inferring("generate", model, [&](const TensorMap& inputs) {
    models::KvCache cache(inputs);
    const Tensor logits = Joined(model.NextLogits(inputs, cache));
    TensorMap outputs = cache.outputs();
    outputs["logits"] = logits;
    return outputs;
  });
}

Generator MakeGenerator(const Options& options, const models::LoadedModel& loaded,
                        const Limits& limits) {
  const std::shared_ptr<Runner> runner = MakeRunner(options, GenerateWork(*loaded.model));
  return {{std::bind_front(&Runner::Run, runner), loaded.config, loaded.generation_config, limits,
           options.sharding_stage > 0},
          static_cast<uint64_t>(options.seed)};
}

}  // namespace lockstep::trainer
