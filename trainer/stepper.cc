#include "trainer/stepper.h"

#include <algorithm>
#include <cmath>

#include "amp/autocast.h"
#include "core/exact_sum.h"
#include "core/random.h"
#include "distributed/host.h"
#include "ops/autodiff/autodiff.h"
#include "ops/ops.h"

namespace lockstep::trainer {
namespace {

// The inputs that give each loss term's count of labels in the whole step.
constexpr std::string_view kCountPrefix = "count/";

int64_t CeilOf(double value) { return static_cast<int64_t>(std::ceil(value)); }

nn::Schedule ScheduleOf(const Options& o, const TrainingPlan& plan) {
  constexpr double kPolynomialEnd = 1e-7;  // Transformers' final learning rate.
  if (o.lr_scheduler_type == "linear") return nn::LinearSchedule(plan.warmup_steps, plan.steps);
  if (o.lr_scheduler_type == "cosine") return nn::CosineSchedule(plan.warmup_steps, plan.steps);
  if (o.lr_scheduler_type != "polynomial") return nn::ConstantSchedule(plan.warmup_steps);
  Require(o.learning_rate > kPolynomialEnd, "--lr_scheduler_type=polynomial ends at ",
          kPolynomialEnd, ", so --learning_rate must be above that");
  return nn::PolynomialSchedule(plan.warmup_steps, plan.steps, 1, kPolynomialEnd / o.learning_rate);
}

std::unique_ptr<nn::Optimizer> MakeOptimizer(const Options& o, const TrainingPlan& plan,
                                             const Tensors& weights) {
  // Biases and norm weights are the vectors, and T5's table of position biases.
  const auto decays = [](const Tensor& weight) {
    return weight.rank() > 1 && !weight.name().ends_with("bias.weight");
  };
  nn::OptimizerOptions common{.learning_rate = o.learning_rate,
                              .schedule = ScheduleOf(o, plan),
                              .weight_decay = o.weight_decay,
                              .decays = decays,
                              .max_grad_norm = o.max_grad_norm};
  common.offload = o.optimize_offload;
  if (o.optimize_offload && CurrentDevice() == Device::kCpu)
    common.offload_dir = o.offload_dir.empty() ? o.output_dir : o.offload_dir;
  if (o.optim == "sgd") return std::make_unique<nn::Sgd>(weights, common);
  return std::make_unique<nn::AdamW>(weights, common,
                                     nn::AdamWOptions{o.adam_beta1, o.adam_beta2, o.adam_epsilon});
}

// A micro-batch's share of the step's loss. Each term is divided by the whole step's count, so
// averages are never averaged.
Tensor ShareOfLoss(const TensorMap& outputs, const TensorMap& inputs) {
  const amp::AutocastScope off({.dtype = DType::kF32});  // Whatever the cast lists say.
  Tensor loss;
  for (const auto& [name, losses] : outputs) {
    if (!name.starts_with(kLossPrefix)) continue;
    const Tensor term =
        Sum(losses) / inputs.at(absl::StrCat(kCountPrefix, name.substr(kLossPrefix.size())));
    loss = loss.defined() ? loss + term : term;
  }
  return loss;
}

void SumCounts(std::map<std::string, int64_t>& labels, int64_t& tokens) {
  std::vector<int64_t> all = {tokens};
  for (const auto& [term, count] : labels) all.push_back(count);
  distributed::SumOverRanks(all, "counting a step's labels", distributed::Axis::kData);
  auto next = all.begin();
  tokens = *next++;
  for (auto& [term, count] : labels) count = *next++;
}

}  // namespace

TrainingPlan::TrainingPlan(const Options& o, int64_t examples)
    : sampler{.examples = examples,
              .micro_batch_size = o.per_device_train_batch_size,
              .micro_batches = o.global_batch_size > 0
                                   ? o.global_batch_size / o.per_device_train_batch_size
                                   : o.gradient_accumulation_steps * o.DataRanks(),
              .seed = static_cast<uint64_t>(o.seed),
              .shuffle = o.shuffle,
              .drop_last = o.dataloader_drop_last},
      steps(o.max_steps > 0
                ? o.max_steps
                : CeilOf(o.num_train_epochs * static_cast<double>(sampler.StepsPerEpoch()))),
      warmup_steps(o.warmup_steps > 0 ? o.warmup_steps
                                      : CeilOf(o.warmup_ratio * static_cast<double>(steps))) {
  Require(sampler.StepsPerEpoch() > 0, "--dataloader_drop_last leaves nothing: there are ",
          examples, " examples, and a step takes ",
          sampler.micro_batch_size * sampler.micro_batches);
}

Stepper::Stepper(const Job& job, const models::Model& model, const Dataset& data,
                 const TrainingPlan& plan)
    : job_(job),
      data_(data),
      sampler_(plan.sampler),
      micro_batches_(sampler_.micro_batches / distributed::Group(distributed::Axis::kData).size()),
      parallel_(model.Parameters(), {.sharding_stage = job.options().sharding_stage,
                                     .shard_masters = job.options().sharding_stage > 0 &&
                                                      job.options().fp16_opt_level == "O2"}),
      optimizer_(MakeOptimizer(job.options(), plan, model.Parameters())) {
  const GradientSum sum =
      job.options().gradient_sum == "fast" ? GradientSum::kFast : GradientSum::kExact;
  if (job.options().fp16) scaler_.emplace(amp::LossScalerOptions{job.options().scale_loss});
  model.SetRecompute(job.options().recompute);
  const auto micro_batch = [this, &job, &model, sum](const TensorMap& inputs) {
    model.SetTraining(true);
    const Tensor loss = ShareOfLoss(job.task().Forward(model, inputs), inputs);
    scaler_ ? scaler_->Backward(loss, sum) : Backward(loss, sum);
    return TensorMap{{"loss", loss.Detach()}};
  };
  const auto update = [this] {
    const nn::StepReport report = scaler_ ? optimizer_->Step(*scaler_) : optimizer_->Step();
    TensorMap outputs = {{"grad_norm", report.grad_norm}, {"learning_rate", report.learning_rate}};
    if (scaler_) outputs.insert({{"loss_scale", report.loss_scale}, {"skipped", report.skipped}});
    return outputs;
  };
  runner_ = MakeRunner(job.options(), {"train", micro_batch, update, micro_batches_});
}

Tensors Stepper::State() const {
  Tensors state = optimizer_->State();
  if (scaler_) std::ranges::copy(scaler_->State(), std::back_inserter(state));
  return state;
}

Batch Stepper::Collate(int64_t step, int64_t micro_batch) const {
  const uint64_t epoch_key = FoldKey(FoldKey(sampler_.seed, "examples"), sampler_.EpochOf(step));
  std::vector<Example> examples;
  std::vector<uint64_t> keys;
  for (const int64_t index : sampler_.MicroBatch(step, micro_batch)) {
    examples.push_back(data_[index]);
    keys.push_back(FoldKey(epoch_key, index));
  }
  // An empty micro-batch still runs, on one empty row, and adds zero.
  examples.resize(std::max<size_t>(1, examples.size()));
  keys.resize(examples.size());
  return job_.task().Collate(examples, keys);
}

StepResult Stepper::Step(StepCounter& counter) {
  StepResult result{};
  std::vector<Batch> batches;
  std::map<std::string, int64_t> counts;
  const int64_t first = distributed::Group(distributed::Axis::kData).rank() * micro_batches_;
  for (int64_t i = 0; i < micro_batches_; ++i) {
    batches.push_back(Collate(counter.done(), first + i));
    for (const auto& [term, count] : batches.back().counts) counts[term] += count;
    result.tokens += batches.back().tokens;
  }
  SumCounts(counts, result.tokens);
  std::vector<TensorMap> inputs;
  for (Batch& batch : batches) {
    for (const auto& [term, count] : counts) {
      const auto divisor = static_cast<float>(std::max<int64_t>(1, count));
      batch.feed.Add(absl::StrCat(kCountPrefix, term), Tensor::FromFloats({}, {divisor}), {});
    }
    inputs.push_back(batch.feed.tensors);
  }
  const StepScope scope(counter, micro_batches_);
  const std::vector<TensorMap> all = runner_->RunStep(batches[0].feed.types, inputs);
  ExactSum loss;
  for (const TensorMap& one : all) loss.Add(one.at("loss").item());
  distributed::SumOverRanks(loss.bins, "summing the loss", distributed::Axis::kData);
  const TensorMap& outputs = all.back();
  result.loss = loss.Value();
  result.grad_norm = outputs.at("grad_norm").item();
  result.learning_rate = outputs.at("learning_rate").item();
  if (scaler_) {
    result.loss_scale = outputs.at("loss_scale").item();
    result.skipped = outputs.at("skipped").item() != 0;
  }
  return result;
}

}  // namespace lockstep::trainer
