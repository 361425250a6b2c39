#include "ops/step.h"

#include "core/math/random.h"
#include "core/timeline.h"
#include "distributed/mesh.h"
#include "ops/core/runtime.h"
#include "ops/core/step_state.h"

namespace lockstep {
namespace {

thread_local StepState* current_step = nullptr;

}  // namespace

int64_t Sites::Next() {
  const std::string& path = Context().module;
  while (true) {
    const auto site = static_cast<int64_t>(FoldKey(FoldKey(0, path), draws_[path]++) >> 1);
    if (used_.insert(site).second) return site;
  }
}

void Sites::Claim(int64_t site) {
  Require(used_.insert(site).second,
          "this run would use the dropout masks of an earlier one in the same micro-batch; open a "
          "new StepScope for each step");
}

Tensor StepState::MicroBatchKey() const {
  const int64_t global =
      distributed::Group(distributed::Axis::kData).rank() * micro_batches + micro_batch;
  return Tensor::FromInts({}, {static_cast<int64_t>(FoldKey(key, global))});
}

StepState* CurrentStep() { return current_step; }

StepState& StepForRandomOp() {
  Require(current_step != nullptr,
          "dropout takes its keys from a StepScope, and none is open; open one for each training "
          "step, or call SetTraining(false) on the model");
  return *current_step;
}

StepScope::StepScope(StepCounter& counter, int64_t micro_batches)
    : state_(std::make_unique<StepState>()), current_(current_step, state_.get()) {
  Require(micro_batches >= 1, "a step needs at least one micro-batch, not ", micro_batches);
  Require(!Context().runtime || !Context().runtime->tracing(),
          "a StepScope cannot be traced; open it around each run of the compiled function");
  state_->key = FoldKey(FoldKey(counter.seed_, "step"), counter.done_++);
  state_->micro_batches = micro_batches;
}

StepScope::~StepScope() = default;

void StepScope::BeginMicroBatch(int64_t index) { state_->BeginMicroBatch(index); }

void StepState::BeginMicroBatch(int64_t index) {
  Require(index >= micro_batch && index < micro_batches, "micro-batch ", index, " cannot follow ",
          micro_batch, " in a step of ", micro_batches);
  if (index != micro_batch) sites = {};
  micro_batch = index;
}

std::vector<TensorMap> ForEachMicroBatch(const std::vector<TensorMap>& inputs,
                                         const TensorFunction& function) {
  const int64_t declared = current_step ? current_step->micro_batches : 1;
  Require(inputs.size() == declared, "the StepScope has ", declared, " micro-batches, not ",
          inputs.size());
  std::vector<TensorMap> outputs;
  for (int64_t i = 0; i < declared; ++i) {
    const timeline::EventScope span(timeline::Lane::kJobs, absl::StrCat("micro-batch ", i));
    if (current_step) current_step->BeginMicroBatch(i);
    outputs.push_back(function(inputs[i]));
  }
  return outputs;
}

}  // namespace lockstep
