#include "static/tracer.h"

#include <algorithm>
#include <atomic>
#include <ranges>

#include "core/scoped.h"
#include "ops/core/step_state.h"
#include "ops/state/split_weights.h"
#include "ops/sums/accumulator.h"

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

  bool TakeAsShard(const Tensor& tensor) override {
    if (tensor.impl().trace != id_) return false;
    shards_.insert(tensor.impl().value);
    return program_.values[tensor.impl().value].source == Source::kInput;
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
    Boundary boundary{.replicated_inputs = ReplicatedInputs()};
    for (const auto& [name, output] : outputs) {
      Require(output.defined(), "the output '", name, "' is undefined");
      program_.outputs[name] = ValueOf(output);
      if (FindShard(output) != nullptr) boundary.sharded_outputs[name] = output.impl().placements;
    }
    // Each step starts with empty sums, whether or not an optimizer has read them.
    const ScopedValue role(Context().role, Role::kOptimize);
    for (const auto& leaf : leaves_) {
      if (accumulators_[leaf].terms > 0) ClearAccumulator(accumulators_[leaf]);
    }
    for (Value& value : program_.values) {
      if (value.source != Source::kState) continue;
      const Tensor& tensor = state_.at(value.name);
      value.offloaded = IsOffloaded(tensor);
      value.split = ParameterOf(tensor).is_split();
      value.zero_stage = ParameterOf(tensor).zero_stage;
      if (value.kind == StateKind::kGradient) state_.erase(value.name);
    }
    return {std::move(program_), std::move(state_), stage_map_ ? stage_map_->stages : 1,
            std::move(boundary)};
  }

 private:
  // A shard that enters as an input, as a cache of keys does, may pass some ops before it meets a
  // sharded value.
  std::set<std::string> ReplicatedInputs() {
    std::set<std::string> names;
    for (const Instruction& instruction : std::views::reverse(program_.instructions)) {
      if (std::ranges::any_of(instruction.outputs,
                              [&](ValueId id) { return shards_.contains(id); }))
        shards_.insert(instruction.inputs.begin(), instruction.inputs.end());
    }
    for (const Instruction& instruction : program_.instructions) {
      for (const ValueId id : instruction.inputs) {
        if (id != kAbsent && program_.values[id].source == Source::kInput && !shards_.contains(id))
          names.insert(program_.values[id].name);
      }
    }
    return names;
  }

  // The forward pass enters a stage with the first module or weight that belongs to it.
  void FollowStages(const Tensors& inputs) {
    int& stage = Context().stage;
    if (stage_map_) {
      const auto found = stage_map_->by_block.find(BlockOf(Context().module));
      if (found != stage_map_->by_block.end()) stage = std::max(stage, found->second);
    }
    std::vector<const Parameter*> weights;
    for (const Tensor& input : inputs) {
      const Parameter* weight = input.defined() ? &ParameterOf(input) : nullptr;
      if (weight == nullptr || weight->placement.stages.empty()) continue;
      weights.push_back(weight);
      stage_map_ = weight->placement.stage_map;
      const std::vector<int>& stages = weight->placement.stages;
      size_t& visits = visits_[weight];
      if (std::ranges::count(last_weights_, weight) == 0) ++visits;
      const auto next = std::lower_bound(
          stages.begin() + static_cast<int64_t>(std::min(visits, stages.size())) - 1, stages.end(),
          stage);
      Require(next != stages.end(), "'", weight->name,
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
    return program_.Add({tensor.type(), Source::kState, name, ParameterOf(tensor).kind});
  }

  static inline std::atomic<int64_t> traces = 0;

  const int64_t id_ = ++traces;
  StaticProgram program_;
  TensorMap state_;
  std::map<std::pair<const Storage*, std::string>, ValueId> captured_;
  std::map<std::string, int> repeats_;
  std::map<std::shared_ptr<Node>, Accumulator> accumulators_;
  std::vector<std::shared_ptr<Node>> leaves_;  // Their keys, in an order that every run repeats.
  std::set<ValueId> shards_;                   // The values that TakeAsShard heard of.
  Tensor step_key_;
  Sites sites_;
  std::vector<int> regions_;
  int region_count_ = 0;
  std::shared_ptr<const StageMap> stage_map_;
  std::map<const Parameter*, size_t> visits_;
  std::vector<const Parameter*> last_weights_;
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
