#include "static/tracer.h"

#include <algorithm>
#include <atomic>

#include "core/scoped.h"
#include "ops/autodiff/accumulator.h"
#include "ops/split_weights.h"
#include "ops/step_state.h"

namespace lockstep::ir {
namespace {

class Tracer final : public Runtime {
 public:
  Tensor AddInput(std::string_view name, const TensorType& type) {
    return StandIn(program_.Add({type, Source::kInput, std::string(name)}));
  }

  Tensors Execute(const OpDef& op, const Tensors& inputs, const Attrs& attrs,
                  Types types) override {
    CheckWrites(op, inputs);
    if (Context().role == Role::kForward) FollowStages(inputs);
    Instruction instruction{.op = &op,
                            .attrs = attrs,
                            .role = Context().role,
                            .stage = Context().role == Role::kOptimize ? 0 : Context().stage,
                            .module = Context().module};
    for (const Tensor& input : inputs) instruction.inputs.push_back(ValueOf(input));
    if (instruction.role == Role::kForward) instruction.regions = regions_;
    Tensors outputs;
    for (TensorType& type : types) {
      instruction.outputs.push_back(program_.Add({std::move(type)}));
      outputs.push_back(StandIn(instruction.outputs.back()));
    }
    program_.instructions.push_back(std::move(instruction));
    RecordOp(op, inputs, attrs, outputs);
    return outputs;
  }

  RandomDraw Draw() override {
    if (!step_key_.defined()) step_key_ = AddInput(kStepKey, {DType::kI64, {}});
    return {step_key_, sites_.Next()};
  }

  Tensors Recompute(const BlockFunction& block, const Tensors& inputs) override {
    const ScopedValue restore(regions_, regions_);
    regions_.push_back(region_count_++);
    return block(inputs);
  }

  Accumulator& AccumulatorOf(const std::shared_ptr<Node>& leaf) override {
    const auto [entry, is_new] = accumulators_.try_emplace(leaf);
    if (is_new) leaves_.push_back(leaf);
    return entry->second;
  }

  // Gradient merge multiplies this.
  int64_t MicroBatches() const override { return 1; }

  bool tracing() const override { return true; }

  Traced Finish(const TensorMap& outputs) {
    for (const auto& [name, output] : outputs) {
      Require(output.defined(), "the output '", name, "' is undefined");
      program_.outputs[name] = ValueOf(output);
    }
    // Each step starts with empty sums, whether or not an optimizer has read them.
    const ScopedValue role(Context().role, Role::kOptimize);
    for (const auto& leaf : leaves_) {
      if (accumulators_[leaf].terms > 0) ClearAccumulator(accumulators_[leaf]);
    }
    for (Value& value : program_.values) {
      if (value.source != Source::kState) continue;
      const Storage& storage = StorageOf(state_.at(value.name));
      value.offloaded = storage.offloaded();
      value.split = storage.is_split();
      value.sharding_stage = storage.sharding_stage;
      if (value.kind == StateKind::kGradient) state_.erase(value.name);
    }
    return {std::move(program_), std::move(state_), stage_map_ ? stage_map_->stages : 1};
  }

 private:
  // The forward pass enters a stage with the first module or weight that belongs to it.
  void FollowStages(const Tensors& inputs) {
    int& stage = Context().stage;
    if (stage_map_) {
      const auto found = stage_map_->by_block.find(BlockOf(Context().module));
      if (found != stage_map_->by_block.end()) stage = std::max(stage, found->second);
    }
    std::vector<const Storage*> weights;
    for (const Tensor& input : inputs) {
      const Storage* storage = input.defined() ? input.impl().storage.get() : nullptr;
      if (storage == nullptr || storage->placement.stages.empty()) continue;
      weights.push_back(storage);
      stage_map_ = storage->placement.stage_map;
      const std::vector<int>& stages = storage->placement.stages;
      size_t& visits = visits_[storage];
      if (std::ranges::count(last_weights_, storage) == 0) ++visits;
      const auto next = std::lower_bound(
          stages.begin() + static_cast<int64_t>(std::min(visits, stages.size())) - 1, stages.end(),
          stage);
      Require(next != stages.end(), "'", storage->name,
              "' is on an earlier pipeline stage than what it is used with");
      stage = *next;
    }
    if (!weights.empty()) last_weights_ = std::move(weights);
  }

  Tensor StandIn(ValueId id) const {
    return Tensor(std::make_shared<TensorImpl>(
        TensorImpl{.type = program_.values[id].type, .trace = id_, .value = id}));
  }

  ValueId ValueOf(const Tensor& tensor) {
    if (!tensor.defined()) return kAbsent;
    const TensorImpl& impl = tensor.impl();
    if (impl.storage == nullptr) {
      Require(impl.trace == id_, "an input belongs to another trace");
      return impl.value;
    }
    Require(
        !impl.computed, "the tensor ", impl.type,
        " was computed from weights before tracing, so it would go stale; compute it inside the "
        "function, or Detach it");
    const auto [entry, is_new] =
        captured_.try_emplace({impl.storage.get(), absl::StrCat(impl.type)}, kAbsent);
    if (is_new) entry->second = Capture(tensor);
    return entry->second;
  }

  ValueId Capture(const Tensor& tensor) {
    const std::string base = tensor.name().empty() ? "constant" : tensor.name();
    std::string name = base;
    while (!state_.emplace(name, tensor).second) name = absl::StrCat(base, "#", ++repeats_[base]);
    return program_.Add({tensor.type(), Source::kState, name, StorageOf(tensor).kind});
  }

  static inline std::atomic<int64_t> traces = 0;

  const int64_t id_ = ++traces;
  Program program_;
  TensorMap state_;
  std::map<std::pair<const Storage*, std::string>, ValueId> captured_;
  std::map<std::string, int> repeats_;
  std::map<std::shared_ptr<Node>, Accumulator> accumulators_;
  std::vector<std::shared_ptr<Node>> leaves_;  // Their keys, in an order that every run repeats.
  Tensor step_key_;
  Sites sites_;
  std::vector<int> regions_;
  int region_count_ = 0;
  std::shared_ptr<const StageMap> stage_map_;
  std::map<const Storage*, size_t> visits_;
  std::vector<const Storage*> last_weights_;
};

}  // namespace

Traced Trace(const std::function<TensorMap(const TensorMap&)>& function,
             const std::map<std::string, TensorType>& inputs) {
  Tracer tracer;
  const ScopedValue<Runtime*> runtime(Context().runtime, &tracer);
  const ScopedValue stage(Context().stage, 0);
  TensorMap stand_ins;
  for (const auto& [name, type] : inputs) stand_ins[name] = tracer.AddInput(name, type);
  return tracer.Finish(function(stand_ins));
}

}  // namespace lockstep::ir
