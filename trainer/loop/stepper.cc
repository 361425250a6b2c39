#include "trainer/loop/stepper.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "core/math/exact_sum.h"
#include "distributed/host.h"
#include "kernels/backend.h"
#include "trainer/loop/example_keys.h"
#include "trainer/loop/expert_load.h"

namespace lockstep::trainer {
namespace {

void SumCounts(std::map<std::string, int64_t>& labels, int64_t& tokens) {
  std::vector<int64_t> all = {tokens};
  for (const auto& [term, count] : labels) all.push_back(count);
  distributed::SumOverRanks(all, "counting a step's labels", distributed::Axis::kData);
  auto next = all.begin();
  tokens = *next++;
  for (auto& [term, count] : labels) count = *next++;
}

// The sum of one output's values, over all micro-batches and ranks.
double SumOverStep(const std::vector<TensorMap>& outputs, const std::string& name) {
  ExactSum sum;
  for (const TensorMap& one : outputs) {
    for (const float value : one.at(name).ToFloats()) sum.Add(value);
  }
  distributed::SumOverRanks(sum.bins, "summing the " + name, distributed::Axis::kData);
  return sum.Value();
}

constexpr char kCompileAgain[] =
    "an earlier release compiled this --program, whose exact sums have a fixed range; compile it "
    "again";
constexpr char kLookAtStep[] = "look at this step's data, or lower --learning_rate";

// The kernels name an op, and advise the author of a loop. A user of the trainer needs the weight,
// and has other remedies.
std::string ForTrainersUser(std::string_view message, bool range_is_fixed) {
  constexpr std::string_view kBeforeWeight = " in '";
  const bool overflow = absl::StrContains(message, kernels::kOverflowMessage);
  const size_t start = message.find(kBeforeWeight);
  if (start == std::string_view::npos ||
      (!overflow && !absl::StrContains(message, kernels::kFaultMessage)))
    return std::string(message);
  message.remove_prefix(start + kBeforeWeight.size());
  return absl::StrCat("the weight '", message.substr(0, message.find("':")),
                      "': its gradient is not finite", overflow ? "; " : ", or too large; ",
                      range_is_fixed ? kCompileAgain : kLookAtStep);
}

void CheckFinite(const StepResult& result, const Options& o) {
  if (result.skipped) return;
  // Its gradient may be finite all the same. The weights that it led to are never saved.
  Require(std::isfinite(result.loss), "the loss is not finite; ", kLookAtStep,
          o.precision.fp16 ? ", or use --bf16" : "");
  Require(std::isfinite(result.grad_norm), "the gradient norm is not finite; ", kLookAtStep);
  // An infinite second moment would stop its weight for good.
  Require(o.optimizer.optim == "sgd" || o.optimizer.max_grad_norm > 0 || result.grad_norm < 0x1p64F,
          "the gradients are too large for AdamW to square in fp32; give --max_grad_norm");
}

}  // namespace

Stepper::Stepper(const Setup& setup, const models::Network& model, const Dataset& data,
                 const TrainingPlan& plan)
    : setup_(setup),
      data_(data),
      plan_(plan),
      micro_batches_(setup.options().MicroBatches()),
      step_(setup, model, {plan.warmup_steps, plan.steps}),
      runner_(MakeRunner(setup.options(), step_.work())) {}

Batch Stepper::Collate(int64_t step, int64_t micro_batch) const {
  std::vector<Example> examples;
  std::vector<uint64_t> keys;
  for (const int64_t index : plan_.MicroBatch(step, micro_batch)) {
    examples.push_back(data_[index]);
    keys.push_back(TrainingKey(plan_.sampler.seed, plan_.sampler.EpochOf(step), index));
  }
  // An empty micro-batch still runs, on one row, and adds zero.
  if (examples.empty()) examples.push_back(setup_.task().Filler(data_[0]));
  keys.resize(examples.size());
  return setup_.task().Collate(examples, keys);
}

void Stepper::SetGridExponent(int64_t exponent) {
  if (exponent == 0) return;
  Require(step_.grid() != nullptr, "the checkpoint's gradients are large, and ", kCompileAgain);
  step_.grid()->set_exponent(exponent);
}

std::vector<TensorMap> Stepper::Run(StepCounter& counter, const InputTypes& types,
                                    const std::vector<TensorMap>& inputs) {
  const int64_t step = counter.done();
  const auto attempt = [&](StepCounter& keys) {
    const StepScope scope(keys, micro_batches_);
    return runner_->RunStep(types, inputs);
  };
  step_.Prepare();
  std::vector<TensorMap> outputs = attempt(counter);
  while (step_.grid() && step_.grid()->Refit()) {
    StepCounter again(plan_.sampler.seed, step);  // For the same dropout masks.
    outputs = attempt(again);
  }
  return outputs;
}

// A GPU reports a fault when a result is read, so all of this may throw one.
StepResult Stepper::Step(StepCounter& counter) try {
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
  for (const auto& [term, count] : counts) result.labels += count;
  std::vector<TensorMap> inputs;
  for (Batch& batch : batches) {
    step_.AddCounts(counts, batch);
    inputs.push_back(batch.feed.tensors);
  }
  const std::vector<TensorMap> all = Run(counter, batches[0].feed.types, inputs);
  const TensorMap& outputs = all.back();
  result.loss = SumOverStep(all, "loss");
  for (const auto& [name, values] : outputs) {
    if (!name.starts_with(kMeanPrefix)) continue;
    result.means[name.substr(kMeanPrefix.size())] =
        SumOverStep(all, name) / static_cast<double>(std::max<int64_t>(1, result.labels));
  }
  if (outputs.contains(kBalancingOutput))
    result.means[kBalancingOutput] = SumOverStep(all, kBalancingOutput);
  if (const auto load = outputs.find(kExpertLoadOutput); load != outputs.end()) {
    Tensors loads;
    for (size_t i = 0; i < all.size(); ++i) {
      if (batches[i].tokens > 0) loads.push_back(all[i].at(kExpertLoadOutput));
    }
    result.means.merge(DescribeExpertLoad(loads, load->second.shape()));
  }
  result.grad_norm = outputs.at("grad_norm").item();
  result.learning_rate = outputs.at("learning_rate").item();
  if (outputs.contains("loss_scale")) {
    result.loss_scale = outputs.at("loss_scale").item();
    result.skipped = outputs.at("skipped").item() != 0;
  }
  CheckFinite(result, setup_.options());
  return result;
} catch (const Error& error) {
  Fail(error.kind(),
       ForTrainersUser(error.what(),
                       !step_.grid() && setup_.options().execution.gradient_sum == "exact"));
}

}  // namespace lockstep::trainer
