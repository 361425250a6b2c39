#include "trainer/train_step.h"

#include <algorithm>

#include "amp/autocast.h"
#include "ops/autodiff/autodiff.h"
#include "ops/ops.h"
#include "ops/storage.h"

namespace lockstep::trainer {
namespace {

constexpr std::string_view kCountPrefix = "count/";

nn::Schedule RateSchedule(const Options& o, const RunLength& length) {
  constexpr double kPolynomialEnd = 1e-7;  // Transformers' final learning rate.
  if (o.lr_scheduler_type == "linear") return nn::LinearSchedule(length.warmup_steps, length.steps);
  if (o.lr_scheduler_type == "cosine") return nn::CosineSchedule(length.warmup_steps, length.steps);
  if (o.lr_scheduler_type != "polynomial") return nn::ConstantSchedule(length.warmup_steps);
  Require(o.learning_rate > kPolynomialEnd, "--lr_scheduler_type=polynomial ends at ",
          kPolynomialEnd, ", so --learning_rate must be above that");
  return nn::PolynomialSchedule(length.warmup_steps, length.steps, 1,
                                kPolynomialEnd / o.learning_rate);
}

std::unique_ptr<nn::Optimizer> MakeOptimizer(const Options& o, double learning_rate,
                                             nn::Schedule schedule, const Tensors& weights) {
  // Biases and norm weights are the vectors, and T5's table of position biases.
  const auto decays = [](const Tensor& weight) {
    return weight.rank() > 1 && !weight.name().ends_with("bias.weight");
  };
  nn::OptimizerOptions common{.learning_rate = learning_rate,
                              .schedule = std::move(schedule),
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

}  // namespace

TrainStep::TrainStep(const Job& job, const models::Model& model, const RunLength& length)
    : job_(job),
      model_(model),
      parallel_(model.Parameters(), {.sharding_stage = job.options().sharding_stage,
                                     .shard_masters = job.options().sharding_stage > 0 &&
                                                      job.options().fp16_opt_level == "O2"}),
      schedule_(RateSchedule(job.options(), length)) {
  const Options& o = job.options();
  if (o.stored || o.rehearses) {
    rate_ = NewState("learning_rate", StateKind::kOptimizer, {DType::kF32, {}});
    optimizer_ =
        MakeOptimizer(o, 1, [rate = rate_](const Tensor&) { return rate; }, model.Parameters());
    updates_ = optimizer_->State()[0];
  } else {
    optimizer_ = MakeOptimizer(o, o.learning_rate, schedule_, model.Parameters());
  }
  if (o.fp16) scaler_.emplace(amp::LossScalerOptions{o.scale_loss});
  model.SetRecompute(o.recompute);
}

Work TrainStep::work() {
  const GradientSum sum =
      job_.options().gradient_sum == "fast" ? GradientSum::kFast : GradientSum::kExact;
  const auto micro_batch = [this, sum](const TensorMap& inputs) {
    model_.SetTraining(true);
    const Tensor loss = ShareOfLoss(job_.task().Forward(model_, inputs), inputs);
    scaler_ ? scaler_->Backward(loss, sum) : Backward(loss, sum);
    return TensorMap{{"loss", loss.Detach()}};
  };
  const auto update = [this] {
    const nn::StepReport report = scaler_ ? optimizer_->Step(*scaler_) : optimizer_->Step();
    TensorMap outputs = {{"grad_norm", report.grad_norm}, {"learning_rate", report.learning_rate}};
    if (scaler_) outputs.insert({{"loss_scale", report.loss_scale}, {"skipped", report.skipped}});
    return outputs;
  };
  Tensors state = State();
  std::ranges::copy(model_.Parameters(), std::back_inserter(state));
  if (rate_.defined()) state.push_back(rate_);
  return {"train", micro_batch, update, job_.options().MicroBatches(), state};
}

Tensors TrainStep::State() const {
  Tensors state = optimizer_->State();
  if (scaler_) std::ranges::copy(scaler_->State(), std::back_inserter(state));
  return state;
}

void TrainStep::Prepare() const {
  if (rate_.defined())
    Assign(rate_, schedule_(Cast(updates_, DType::kF32)) * job_.options().learning_rate);
}

void AddCounts(const std::map<std::string, int64_t>& counts, Feed& feed) {
  for (const auto& [term, count] : counts) {
    const auto divisor = static_cast<float>(std::max<int64_t>(1, count));
    feed.Add(absl::StrCat(kCountPrefix, term), Tensor::FromFloats({}, {divisor}), {});
  }
}

}  // namespace lockstep::trainer
