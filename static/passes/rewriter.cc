#include "static/passes/rewriter.h"

#include "distributed/shards.h"

namespace lockstep::ir {

Rewriter::Rewriter(StaticProgram& program)
    : program_(program),
      originals_(std::exchange(program.instructions, {})),
      context_(Context(), {.runtime = this}) {
  for (ValueId id = 0; id < program.values.size(); ++id) {
    if (program.values[id].source == Source::kState) state_[program.values[id].name] = id;
  }
}

Tensor Rewriter::HeldPart(ValueId id) {
  if (id == kAbsent || !program_.values[id].split) return TensorOf(id);
  Value shard = program_.values[id];
  shard.name += kShardSuffix;
  shard.type.shape = {distributed::OwnShard(NumElements(shard.type.shape).value()).count};
  shard.split = false;
  shard.zero_stage = kNotParallel;
  const auto [entry, is_new] = state_.try_emplace(shard.name);
  if (is_new) entry->second = program_.Add(shard);
  return TensorOf(entry->second);
}

Tensor Rewriter::TensorOf(ValueId id) const {
  if (id == kAbsent) return {};
  return Tensor(
      std::make_shared<TensorImpl>(TensorImpl{.type = program_.values[id].type, .value = id}));
}

Tensors Rewriter::InputsOf(const Instruction& instruction) const {
  Tensors inputs;
  for (const ValueId id : instruction.inputs) inputs.push_back(TensorOf(id));
  return inputs;
}

Tensors Rewriter::Execute(const OpDef& op, const Tensors& inputs, const Attrs& attrs, Types types) {
  Instruction instruction{.op = &op,
                          .attrs = attrs,
                          .role = model_.role,
                          .frequency = model_.frequency,
                          .stage = model_.stage,
                          .module = model_.module,
                          .deferred = model_.deferred};
  for (const Tensor& input : inputs) instruction.inputs.push_back(IdOf(input));
  Tensors outputs;
  for (TensorType& type : types) {
    outputs.push_back(TensorOf(instruction.outputs.emplace_back(program_.Add({std::move(type)}))));
  }
  program_.instructions.push_back(std::move(instruction));
  return outputs;
}

}  // namespace lockstep::ir
