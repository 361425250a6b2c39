#include "parallel/zero/reducer.h"

#include <algorithm>

#include "distributed/host.h"
#include "ops/core/step_state.h"
#include "ops/state/collectives.h"

namespace lockstep {
namespace {

Accumulator& AccumulatorOf(const Tensor& weight) {
  return EdgeOf(weight).node->parameter->gradient;
}

}  // namespace

bool& BackwardSyncs() {
  thread_local bool syncs = true;
  return syncs;
}

void BucketReducer::BeginWalk(const std::map<const Node*, int64_t>& uses, GradientSum sum) {
  const StepState* step = CurrentStep();
  syncs_ = BackwardSyncs() && (step == nullptr || step->micro_batch + 1 == step->micro_batches);
  sum_ = sum;
  awaited_ = uses;
  sent_ = 0;
  sums_ = SumBuckets(zero_stage_);
  gradients_ = {};
}

void BucketReducer::Add(const Node& leaf, const OpDef& op, const Tensors& inputs,
                        const Attrs& attrs) {
  if (zero_stage_ >= 2)
    return gradients_.Add({HeldPart(inputs[0]), inputs[1], inputs[2], inputs[3]}, attrs, leaf.name);
  ApplyAll(op, inputs, attrs);
  awaited_[&leaf] -= EndsContribution(attrs);
  if (syncs_) SendReady();
}

void BucketReducer::EndWalk() {
  gradients_.Send();
  if (gathered_) gathered_->Release();
  if (syncs_) SendRest();
  WaitForAll();
}

void BucketReducer::Finish() {
  // A rank with no gradient at all must still join the others.
  const auto in_state = [&](bool reduced) {
    return std::ranges::any_of(weights_, [&](const Tensor& weight) {
      return weight.requires_grad() && AccumulatorOf(weight).terms > 0 &&
             AccumulatorOf(weight).reduced == reduced;
    });
  };
  if (!in_state(true) || in_state(false)) ReduceNow();
}

void BucketReducer::ReduceNow() {
  for (const Tensor& weight : weights_) {
    const Accumulator* filled = FilledAccumulator(weight);
    if (filled)
      sum_ = filled->sum.dtype() == DType::kI64 ? GradientSum::kExact : GradientSum::kFast;
  }
  BeginWalk({}, sum_);
  SendRest();
}

void BucketReducer::SendReady() {
  for (; sent_ < weights_.size(); ++sent_) {
    if (!weights_[sent_].requires_grad()) continue;
    const std::shared_ptr<Node> leaf = EdgeOf(weights_[sent_]).node;
    if (awaited_[leaf.get()] > 0) return;
    const Accumulator& gradient = AccumulatorToReduce(leaf, sum_);
    sums_.Add(HeldPart(gradient.sum), gradient.status, leaf->name);
  }
}

void BucketReducer::SendRest() {
  awaited_.clear();
  SendReady();
  sums_.Finish();
  // The statuses say the same, but reading them would wait for a GPU.
  std::vector<int64_t> terms;
  for (const Tensor& weight : weights_)
    terms.push_back(weight.requires_grad() ? AccumulatorOf(weight).terms : 0);
  distributed::SumOverRanks(terms, "finding the weights that have a gradient",
                            distributed::Axis::kData);
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (!weights_[i].requires_grad()) continue;
    Accumulator& gradient = AccumulatorOf(weights_[i]);
    gradient.reduced = terms[i] != 0;
    gradient.terms = gradient.reduced ? std::max<int64_t>(1, gradient.terms) : 0;
  }
}

}  // namespace lockstep
