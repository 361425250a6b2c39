#include "static/exec/executor.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/scoped.h"
#include "core/text.h"
#include "distributed/stream.h"
#include "glog/logging.h"
#include "ops/core/step_state.h"
#include "ops/state/weight_copy.h"

namespace lockstep::ir {
namespace {

// Batches without padding seldom repeat their lengths, and a large program's plan takes megabytes.
size_t CachedPlans(const StaticProgram& program) {
  return std::clamp<size_t>((16 << 10) / (program.instructions.size() + 1), 2, 64);
}

// Sets the lengths of `resolved` that `shape` names. True if there are any.
bool ResolveInto(const Shape& shape, const DimValues& lengths, Shape& resolved) {
  bool named = false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].is_constant()) continue;
    resolved[axis] = shape[axis].Evaluate(lengths);
    named = true;
  }
  return named;
}

Operands OperandsOf(const Instruction& instruction, const Types& types) {
  Operands operands;
  operands.types.reserve(instruction.inputs.size());
  for (const ValueId id : instruction.inputs) {
    operands.types.push_back(id == kAbsent ? nullptr : &types[id]);
  }
  return operands;
}

TensorType Resolve(const TensorType& type, const DimValues& lengths) {
  TensorType resolved = type;
  ResolveInto(type.shape, lengths, resolved.shape);
  return resolved;
}

}  // namespace

Executor::Executor(StaticProgram program, const TensorMap& state)
    : program_(std::move(program)), state_(program_.values.size()), each_step_(state_.size()) {
  for (size_t id = 0; id < state_.size(); ++id) {
    const Value& value = program_.values[id];
    if (value.source != Source::kState || value.kind == StateKind::kGradient) continue;
    state_[id] = FindState(state, value.name);
    Require(state_[id].defined() && state_[id].type() == value.type, "the program needs '",
            value.name, "' as ", value.type);
    RequireOn(device_, state_[id]);
  }
  ResetGradients();
  for (size_t id = 0; id < state_.size(); ++id) {
    const Value& value = program_.values[id];
    if (value.kind == StateKind::kGradient && state.contains(value.name))
      state_[id] = state.at(value.name);
  }
  for (const Instruction& instruction : program_.instructions) {
    communicates_ = communicates_ || instruction.op->has_effects ||
                    distributed::Group(distributed::Axis::kPipeline).size() > 1;
    if (instruction.op->draws_dropout && instruction.attrs.Float("rate") != 0)
      sites_.push_back(instruction.attrs.Int("site"));
    for (const ValueId id : instruction.outputs) {
      each_step_[id] = instruction.frequency == Frequency::kStep;
    }
  }
  // A gradient repeats its op's site.
  std::ranges::sort(sites_);
  sites_.erase(std::ranges::unique(sites_).begin(), sites_.end());
}

// Passes add the copies and the shards of state, under its name and a suffix.
Tensor Executor::FindState(const TensorMap& state, const std::string& name) {
  if (const auto found = state.find(name); found != state.end()) return found->second;
  const size_t dot = name.rfind('.');
  const Tensor base = dot == std::string::npos ? Tensor() : FindState(state, name.substr(0, dot));
  if (!base.defined()) return {};
  if (name.ends_with(kShardSuffix)) return ParameterOf(base).shard;
  const std::optional<DType> dtype = ParseDType(name.substr(dot + 1));
  return dtype ? KeepCopy(copied_.emplace_back(base), *dtype) : Tensor();
}

void Executor::ResetGradients() {
  open_step_.reset();
  for (size_t id = 0; id < state_.size(); ++id) {
    const Value& value = program_.values[id];
    if (value.source == Source::kState && value.kind == StateKind::kGradient) {
      state_[id] = NewState(value.name, value.kind, value.type);
    }
  }
}

DimValues Executor::BindInputs(const TensorMap& inputs, Tensors& tensors) const {
  Require(device_ == CurrentDevice(), "the function was compiled for another device");
  DimValues lengths;
  TensorMap unused = inputs;
  for (size_t id = 0; id < tensors.size(); ++id) {
    const Value& value = program_.values[id];
    if (value.source == Source::kState && value.kind == StateKind::kParameter &&
        tensors[id].type() != value.type) {
      Fail("'", value.name, "' was ", value.type, " when the function was compiled, and is now ",
           tensors[id].type(), "; compile after Parallelize");
    }
    if (value.source != Source::kInput) continue;
    if (value.name == kStepKey && !inputs.contains(kStepKey)) {
      tensors[id] = StepForRandomOp().MicroBatchKey();
      continue;
    }
    Require(unused.erase(value.name) != 0, "the input '", value.name, "' is missing");
    tensors[id] = inputs.at(value.name);
    RequireOn(device_, tensors[id]);
    for (int axis = 0; axis < std::min(value.type.rank(), tensors[id].rank()); ++axis) {
      if (const auto name = value.type.shape[axis].name()) {
        lengths.emplace(*name, tensors[id].dim(axis).value());
      }
    }
  }
  if (!unused.empty()) Fail("the program has no input '", unused.begin()->first, "'");
  for (size_t id = 0; id < tensors.size(); ++id) {
    const Value& value = program_.values[id];
    if (value.source != Source::kInput) continue;
    const bool same_rank = tensors[id].rank() == value.type.rank();
    const TensorType wanted = same_rank ? Resolve(value.type, lengths) : value.type;
    Require(tensors[id].type() == wanted, "the input '", value.name, "' is ", tensors[id].type(),
            ", and the program takes ", wanted);
  }
  return lengths;
}

void Executor::Refit(Plan& plan, const DimValues& lengths) const {
  const bool is_new = plan.steps.empty() && plan.types.empty();
  if (is_new) {
    for (const Value& value : program_.values) plan.types.push_back(value.type);
    for (const Instruction& one : program_.instructions) {
      plan.steps.push_back({&one, one.attrs, std::vector<kernels::Array>(one.inputs.size()),
                            std::vector<kernels::Array>(one.outputs.size())});
    }
  }
  plan.lengths = lengths;
  std::vector<bool> changed(plan.types.size());
  for (size_t id = 0; id < changed.size(); ++id)
    changed[id] =
        ResolveInto(program_.values[id].type.shape, lengths, plan.types[id].shape) || is_new;
  const auto refit = [&](const std::vector<ValueId>& ids, std::vector<kernels::Array>& arrays) {
    bool any = false;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] == kAbsent || !changed[ids[i]]) continue;
      const TensorType& type = plan.types[ids[i]];
      arrays[i].dtype = type.dtype;
      arrays[i].extents.resize(type.shape.size());
      std::ranges::transform(type.shape, arrays[i].extents.begin(), &Dim::value);
      any = true;
    }
    return any;
  };
  for (Step& step : plan.steps) {
    const Instruction& instruction = *step.instruction;
    bool differs = refit(instruction.inputs, step.inputs);
    differs = refit(instruction.outputs, step.outputs) || differs;
    for (const auto& [name, value] : instruction.attrs.entries()) {
      const Shape* shape = std::get_if<Shape>(&value);
      if (shape == nullptr || std::ranges::all_of(*shape, &Dim::is_constant)) continue;
      Shape resolved = *shape;
      differs = ResolveInto(*shape, lengths, resolved);
      step.attrs.Set(name, std::move(resolved));
    }
    if (!differs) continue;
    const Operands operands = OperandsOf(instruction, plan.types);
    try {
      InferTypes(*instruction.op, operands,
                 step.attrs);  // Bounds on named lengths were left to here.
    } catch (const Error& error) {
      FailInOp(*instruction.op, operands, instruction.module, error);
    }
  }
  plan.memory = PlanMemory(program_, lengths);
  VLOG(1) << "planned " << plan.memory.arena_bytes << " bytes of activations for "
          << plan.steps.size() << " instructions, at {"
          << Printable(absl::StrJoin(lengths, ", ", absl::PairFormatter("="))) << "}";
}

Executor::Plan& Executor::PlanFor(const DimValues& lengths) {
  if (const auto found = std::ranges::find(plans_, lengths, &Plan::lengths);
      found != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, found);
  } else {
    std::list<Plan> spare;  // Outside the cache until it is whole.
    if (plans_.size() < CachedPlans(program_)) {
      spare.emplace_back();
    } else {
      spare.splice(spare.begin(), plans_, std::prev(plans_.end()));
    }
    Refit(spare.front(), lengths);
    plans_.splice(plans_.begin(), spare);
  }
  if (arena_.size() < plans_.front().memory.arena_bytes) {
    arena_ = {};  // First, so that the two are never held together.
    arena_ = Buffer(plans_.front().memory.arena_bytes, device_);
  }
  return plans_.front();
}

// Returns true for a step's last.
bool Executor::BeginMicroBatch() {
  StepState* step = CurrentStep();
  const int64_t declared = step ? step->micro_batches : 1;
  const bool trains = std::ranges::any_of(
      program_.instructions,
      [](const Instruction& instruction) { return instruction.role == Role::kOptimize; });
  Require(!trains || declared == program_.micro_batches, "the program was compiled for steps of ",
          program_.micro_batches, " micro-batches, and the StepScope has ", declared);
  for (const int64_t site : sites_) StepForRandomOp().sites.Claim(site);
  if (!trains || declared == 1) return true;
  Require(open_step_.value_or(step->key) == step->key,
          "the previous step did not run its last micro-batch, so its gradients were never used");
  const bool last = step->micro_batch == declared - 1;
  open_step_ = last ? std::nullopt : std::optional(step->key);
  return last;
}

void Executor::Execute(Plan& plan, const Tensors& tensors, bool ends_step) {
  const auto locate = [&](const std::vector<ValueId>& ids, std::vector<kernels::Array>& arrays) {
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] == kAbsent) continue;
      const ValueId root = plan.memory.roots[ids[i]];
      std::byte* base = tensors[root].defined() ? DataOf(tensors[root])
                                                : arena_.data() + plan.memory.offsets[root];
      arrays[i].data = base + plan.memory.starts[ids[i]];
    }
  };
  const kernels::Backend& backend = kernels::BackendFor(device_);
  Role& role = Context().role;  // For a KernelWatcher.
  const ScopedValue outer_role(role, Role::kForward);
  for (Step& step : plan.steps) {
    const Instruction& instruction = *step.instruction;
    if (instruction.op->IsView() || (instruction.frequency == Frequency::kStep && !ends_step))
      continue;
    locate(instruction.inputs, step.inputs);
    locate(instruction.outputs, step.outputs);
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      if (!instruction.op->Writes(i) || !step.inputs[i]) continue;
      const Tensor& written = tensors[plan.memory.roots[instruction.inputs[i]]];
      if (written.defined()) ++StorageOf(written).version;
    }
    role = instruction.role;
    try {
      RunKernel(*instruction.op, {backend, step.inputs, step.outputs, step.attrs},
                instruction.module);
      if (communicates_) distributed::Stream::Poll();
    } catch (const Error& error) {
      FailInOp(*instruction.op, OperandsOf(instruction, plan.types), instruction.module, error);
    }
  }
}

TensorMap Executor::RunPlan(Plan& plan, Tensors tensors, bool ends_step) {
  TensorMap outputs;
  for (const auto& [name, id] : program_.outputs) {
    if (each_step_[id] && !ends_step) continue;
    const ValueId root = plan.memory.roots[id];
    if (!tensors[root].defined()) tensors[root] = NewTensor(plan.types[root]);
    outputs[name] = ViewOf(tensors[root], plan.types[id]);
    outputs[name].impl().offset += plan.memory.starts[id];
  }
  std::ranges::for_each(copied_, RefreshCopy);
  Execute(plan, tensors, ends_step);
  std::ranges::for_each(copied_, MarkCopyFresh);  // The program writes a copy with its weight.
  return outputs;
}

TensorMap Executor::Run(const TensorMap& inputs) {
  const std::scoped_lock lock(mutex_);
  Tensors tensors = state_;
  Plan& plan = PlanFor(BindInputs(inputs, tensors));
  try {
    return RunPlan(plan, std::move(tensors), BeginMicroBatch());
  } catch (...) {
    if (communicates_) distributed::Stream::Abandon();
    ResetGradients();
    throw;
  }
}

TensorMap Executor::RunJob(const TensorMap& inputs, bool ends_step) {
  Tensors tensors = state_;
  Plan& plan = PlanFor(BindInputs(inputs, tensors));
  TensorMap outputs = RunPlan(plan, std::move(tensors), ends_step);
  arena_ = {};
  return outputs;
}

TensorMap Executor::State() {
  const std::scoped_lock lock(mutex_);
  Require(!open_step_, "a step has micro-batches to go");
  std::ranges::for_each(copied_, RefreshCopy);
  TensorMap state;
  for (size_t id = 0; id < state_.size(); ++id) {
    const Value& value = program_.values[id];
    if (state_[id].defined() && value.kind != StateKind::kGradient) state[value.name] = state_[id];
  }
  return state;
}

DimValues Executor::LengthsOf(const TensorMap& inputs) const {
  Tensors tensors = state_;
  return BindInputs(inputs, tensors);
}

}  // namespace lockstep::ir
