#include "trainer/loop/train_step.h"

#include <algorithm>

#include "amp/autocast.h"
#include "models/transformer/routing_record.h"
#include "ops/autodiff/autodiff.h"
#include "ops/ops.h"
#include "ops/state/parameter.h"
#include "serving/folder.h"
#include "trainer/config/schedules.h"
#include "trainer/loop/expert_load.h"

namespace lockstep::trainer {
namespace {

constexpr std::string_view kCountPrefix = "count/";

// The input with a micro-batch's share of the step's labels, which weights its balancing loss.
constexpr char kShareInput[] = "share_of_labels";

std::unique_ptr<nn::Optimizer> MakeOptimizer(const Options& o, double learning_rate,
                                             nn::Schedule schedule, const Tensors& weights) {
  // Biases and norm weights are the vectors, and T5's table of position biases.
  const auto decays = [](const Tensor& weight) {
    return weight.rank() > 1 && !weight.name().ends_with("bias.weight");
  };
  nn::OptimizerOptions common{.learning_rate = learning_rate,
                              .schedule = std::move(schedule),
                              .weight_decay = o.optimizer.weight_decay,
                              .decays = decays,
                              .max_grad_norm = o.optimizer.max_grad_norm};
  common.offload = o.memory.optimize_offload;
  if (o.memory.optimize_offload && CurrentDevice() == Device::kCpu)
    common.offload_dir = o.memory.offload_dir.empty() ? o.output.output_dir : o.memory.offload_dir;
  if (o.optimizer.optim == "sgd") return std::make_unique<nn::Sgd>(weights, common);
  return std::make_unique<nn::AdamW>(
      weights, common,
      nn::AdamWOptions{o.optimizer.adam_beta1, o.optimizer.adam_beta2, o.optimizer.adam_epsilon});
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

// How many classes' logits the forward pass may keep. The backward pass computes the others again.
int64_t KeptClasses(const Setup& setup) {
  constexpr int64_t kKeptLogits = 16 << 20;
  const Options& o = setup.options();
  if (o.memory.recompute || setup.task().head() == models::Head::kOwn) return 0;
  const TensorMap row = setup.CollateSample({setup.task().Longest()}).feed.tensors;
  const int64_t labels = NumElements(row.at("labels").shape()).value();
  return kKeptLogits / std::max<int64_t>(1, labels) / o.loop.per_device_train_batch_size;
}

bool HasGrid(const ProgramFolder& stored) {
  const int rank = distributed::Group(distributed::Axis::kWorld).rank();
  return std::ranges::count(stored.Function("train", rank).at(0).values, nn::SumGrid::kUnitName,
                            &ir::Value::name) != 0;
}

}  // namespace

TrainStep::TrainStep(const Setup& setup, const models::Network& model, const RunLength& length)
    : setup_(setup),
      model_(model),
      schedule_(RateSchedule(setup.options().optimizer, length.warmup_steps, length.steps)) {
  const Options& o = setup.options();
  // A spec's own model may thaw a weight later. An adapter's base stays frozen.
  const Tensors weights = o.adapter.use_peft ? model.TrainableParameters() : model.Parameters();
  if (o.stored || o.is_dry_run) {
    rate_ = NewState("learning_rate", StateKind::kOptimizer, {DType::kF32, {}});
    optimizer_ = MakeOptimizer(o, 1, [rate = rate_](const Tensor&) { return rate; }, weights);
    updates_ = optimizer_->State()[0];
  } else {
    optimizer_ = MakeOptimizer(o, o.optimizer.learning_rate, schedule_, weights);
  }
  if (o.precision.fp16) scaler_.emplace(amp::LossScalerOptions{o.precision.scale_loss});
  if (o.execution.gradient_sum == "exact" && (!o.stored || HasGrid(*o.stored)))
    grid_ = std::make_unique<nn::SumGrid>(scaler_ ? &*scaler_ : nullptr);
  Require(model.Balancing() == 0 || !setup.context().pads_rows,
          "the balancing loss that \"output_router_logits\" asks for would count the padding of "
          "this trainer's batches; set it to false");
  model.SetRecompute(o.memory.recompute);
  model.KeepLogits(KeptClasses(setup));
}

Work TrainStep::work() {
  const GradientSum sum =
      setup_.options().execution.gradient_sum == "fast" ? GradientSum::kFast : GradientSum::kExact;
  const auto micro_batch = [this, sum](const TensorMap& inputs) {
    model_.SetTraining(!setup_.task().has_reference());
    const models::RoutingRecord routing(/*balances=*/model_.Balancing() > 0);
    TensorMap outputs = setup_.task().Forward(model_, inputs);
    Tensor loss = ShareOfLoss(outputs, inputs);
    std::erase_if(outputs,
                  [](const auto& output) { return !output.first.starts_with(kMeanPrefix); });
    if (const Tensor load = routing.Load(); load.defined()) outputs[kExpertLoadOutput] = load;
    if (routing.balances()) {
      const amp::AutocastScope off({.dtype = DType::kF32});
      const Tensor balancing = routing.BalancingLoss() * inputs.at(kShareInput);
      outputs[kBalancingOutput] = balancing.Detach();
      loss = loss + balancing * model_.Balancing();
    }
    if (grid_) {
      grid_->Backward(loss);
    } else {
      scaler_ ? scaler_->Backward(loss, sum) : Backward(loss, sum);
    }
    outputs["loss"] = loss.Detach();
    return outputs;
  };
  const auto update = [this] {
    const nn::StepReport report = grid_     ? grid_->Step(*optimizer_)
                                  : scaler_ ? optimizer_->Step(*scaler_)
                                            : optimizer_->Step();
    TensorMap outputs = {{"grad_norm", report.grad_norm}, {"learning_rate", report.learning_rate}};
    if (scaler_) outputs.insert({{"loss_scale", report.loss_scale}, {"skipped", report.skipped}});
    return outputs;
  };
  Tensors state = State();
  std::ranges::copy(model_.Parameters(), std::back_inserter(state));
  if (rate_.defined()) state.push_back(rate_);
  if (grid_) std::ranges::copy(grid_->Inputs(), std::back_inserter(state));
  return {"train", micro_batch, update, setup_.options().MicroBatches(), state};
}

Tensors TrainStep::State() const {
  Tensors state = optimizer_->State();
  if (scaler_) std::ranges::copy(scaler_->State(), std::back_inserter(state));
  return state;
}

void TrainStep::Prepare() {
  if (grid_) grid_->BeginStep();
  if (rate_.defined())
    Assign(rate_,
           schedule_(Cast(updates_, DType::kF32)) * setup_.options().optimizer.learning_rate);
}

void TrainStep::AddCounts(const std::map<std::string, int64_t>& counts, Batch& batch) const {
  Feed& feed = batch.feed;
  for (const auto& [term, count] : counts) {
    const auto divisor = static_cast<float>(std::max<int64_t>(1, count));
    feed.Add(absl::StrCat(kCountPrefix, term), Tensor::FromFloats({}, {divisor}), {});
    // A language model's tasks have one term.
    if (model_.Balancing() > 0) {
      const float share = static_cast<float>(batch.counts.at(term)) / divisor;
      feed.Add(kShareInput, Tensor::FromFloats({}, {share}), {});
    }
  }
}

}  // namespace lockstep::trainer
