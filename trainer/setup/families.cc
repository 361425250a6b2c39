#include "trainer/setup/families.h"

#include "models/transformer/sequence.h"
#include "nn/leaves.h"
#include "ops/ops.h"
#include "serving/folder.h"
#include "trainer/config/flags.h"
#include "trainer/setup/choose_task.h"
#include "trainer/spec.h"

namespace lockstep::trainer {
namespace {

using models::Head;

// A user's Model. It is at the same place, so it has the same parameters.
class UsersNetwork final : public models::Network {
 public:
  UsersNetwork(const nn::Place& place, const TrainerSpec& spec, Json config)
      : Network(place),
        spec_(spec),
        config_(std::move(config)),
        model_(spec.model(place, ModelConfig(config_))) {
    Require(model_ != nullptr && !Parameters().empty(),
            "the spec's model has no parameters at the place that it was given");
    if (spec.sharding != nullptr) nn::MarkLeaves(Parameters(), UsersNetwork::Cuts());
  }

  TensorMap Forward(const TensorMap& inputs) const override {
    try {
      return model_->Forward(inputs);
    } catch (const std::out_of_range&) {
      Fail("the model reads a tensor that is not there; a batch has ", NamesIn(inputs));
    }
  }

  // The cache holds the tokens, and each step reads them all again.
  Tensor NextLogits(const TensorMap& inputs, KvCache& cache) const override {
    return models::AtPosition(
        Logits(Forward({{"input_ids", cache.Extend("ids", inputs.at("decoder_input_ids"))}})), -1);
  }

  nn::TensorPlan Cuts() const override {
    Require(spec_.sharding != nullptr, "this trainer's spec has no sharding plan");
    Json config = config_;
    return spec_.sharding(ModelConfig(config));
  }

  const Json& config() const { return config_; }

 private:
  const TrainerSpec& spec_;
  Json config_;
  std::unique_ptr<Model> model_;
};

// Stands in where a stored program runs in place of a model.
class AbsentNetwork final : public models::Network {
 public:
  using Network::Network;
  TensorMap Forward(const TensorMap& /*inputs*/) const override {
    Fail("a stored program has no model to call");
  }
};

models::Family FamilyOf(const TrainerSpec& spec) {
  return {
      .type = spec.name,
      .architectures = {{HeadOfTask(spec.task), spec.name}},
      .normalize =
          [&spec](Json& config) { config = UsersNetwork(nn::Root(0), spec, config).config(); },
      .limits =
          [&spec](const models::Config& config) {
            if (spec.task.empty()) return Limits{};
            Require(config.json().Has("vocab_size"),
                    "a model that takes tokens must read \"vocab_size\" from its configuration");
            return Limits{config.Size("vocab_size", 1),
                          config.Size("max_position_embeddings", INT32_MAX, INT32_MAX)};
          },
      .make = [&spec](const nn::Place& place, const models::Config& config,
                      Head) { return std::make_unique<UsersNetwork>(place, spec, config.json()); }};
}

models::Family FamilyOf(const ProgramFolder& folder, const TrainerSpec& spec) {
  const Json& model = folder.manifest()["model"];
  const std::string& type = model["type"].AsString();
  const std::string& task = model["task"].AsString();
  Require(!task.empty() || (spec.model && spec.name == type), folder.path(),
          " reads its rows as the trainer '", type, "' does; run it with that");
  return {.type = type,
          .architectures = {{HeadOfTask(task), type}},
          .limits = [limits = Limits::FromJson(model["limits"])](
                        const models::Config&) { return limits; },
          .make = [](const nn::Place& place, const models::Config&,
                     Head) { return std::make_unique<AbsentNetwork>(place); }};
}

}  // namespace

void AdoptSpec(Options& options) {
  const TrainerSpec& spec = *options.spec;
  const bool has_columns = !spec.inputs.empty() || !spec.targets.empty() || !spec.labels.empty();
  for (const Metric& metric : spec.metrics)
    Require(!metric.name.empty() && metric.observe, "a metric needs a name, and `observe`");
  if (spec.read)
    RefuseFlags(options, {"task_name", "data_dir"}, "on a trainer that reads its own data");
  if (!spec.model) {
    return Require(spec.task.empty() && !has_columns && !spec.sharding,
                   "a spec's task, columns and sharding need its own model");
  }
  Require(spec.task.empty() == has_columns, "a spec needs a task or its own columns, and not both");
  Require(!has_columns || (spec.loss && !spec.inputs.empty()),
          "a spec with its own columns needs inputs and a loss");
  Require(has_columns || spec.task == "causal_lm" || spec.task == "classification" ||
              spec.task == "regression",
          "a spec's task is causal_lm, classification or regression, not '", spec.task, "'");
  Require(!options.Given("task") || options.data.task == spec.task, "--task=", options.data.task,
          " contradicts this trainer, whose task is ", has_columns ? "its own" : spec.task);
  if (has_columns)
    RefuseFlags(options, {"tokenizer_name", "text_column", "max_seq_length", "task_name"},
                "on a trainer that has its own columns");
  options.data.task = spec.task;
}

std::optional<models::Family> OwnFamily(const TrainerSpec& spec, const ProgramFolder* program) {
  if (program != nullptr) return FamilyOf(*program, spec);
  return spec.model ? std::optional(FamilyOf(spec)) : std::nullopt;
}

}  // namespace lockstep::trainer
