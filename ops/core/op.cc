#include "ops/core/op.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "core/limits.h"
#include "core/scoped.h"
#include "glog/logging.h"
#include "ops/core/infer.h"
#include "ops/core/runtime.h"
#include "ops/core/storage.h"
#include "ops/math/encoded.h"
#include "ops/placement/sharded_call.h"
#include "ops/state/encoded_weight.h"

namespace lockstep {
namespace {

std::map<std::string, OpDef, std::less<>>& Registry() {
  static auto* const registry = new std::map<std::string, OpDef, std::less<>>;
  return *registry;
}

bool HasPlacements(const Tensor& x) { return x.defined() && !x.impl().placements.empty(); }

Types InferConverted(const OpDef& op, Operands in, const Attrs& attrs) {
  Types wide(in.size());
  for (size_t i = 0; i < in.size(); ++i) {
    if (!in.has(i) || !IsFloat(in[i].dtype)) continue;
    wide[i] = {DType::kF32, in[i].shape};
    in.types[i] = &wide[i];
  }
  Types types = op.infer(in, attrs);
  const DType dtype = DTypeAttr(attrs, kConvertsTo);
  Require(IsFloat(types[0].dtype) && IsFloat(dtype), "it converts only floats");
  types[0].dtype = dtype;
  return types;
}

}  // namespace

Operands OperandsOf(const Tensors& inputs) {
  Operands in;
  in.types.reserve(inputs.size());
  for (const Tensor& input : inputs) in.types.push_back(input.defined() ? &input.type() : nullptr);
  return in;
}

const OpDef& DefineOp(OpDef op) {
  const auto [entry, is_new] = Registry().emplace(std::string(op.name), std::move(op));
  CHECK(is_new) << "two ops are named " << entry->first;
  entry->second.name = entry->first;
  return entry->second;
}

const OpDef& DefineVariant(OpDef op, std::string_view name, int more) {
  op.name = name;
  op.inputs += more;
  return DefineOp(std::move(op));
}

const OpDef& FindOp(std::string_view name) {
  const auto found = Registry().find(name);
  Require(found != Registry().end(), "there is no op named '", name, "' in this binary");
  return found->second;
}

std::vector<const OpDef*> AllOps() {
  std::vector<const OpDef*> ops;
  for (const auto& [name, op] : Registry()) ops.push_back(&op);
  return ops;
}

Types InferTypes(const OpDef& op, const Operands& in, const Attrs& attrs) {
  if (op.inputs == OpDef::kVariadic) {
    Require(in.size() > 0, "it needs at least one input");
    Require(in.size() % op.period == 0, "its inputs come in groups of ", op.period);
  } else {
    Require(in.size() == op.inputs, "it takes ", op.inputs, " inputs");
  }
  for (size_t i = 0; i < in.size(); ++i) {
    Require(in.has(i) || op.Has(op.optional, i), "input ", i, " is undefined");
  }
  Types types =
      op.converts && attrs.Find(kConvertsTo) ? InferConverted(op, in, attrs) : op.infer(in, attrs);
  for (const TensorType& type : types) {
    CheckAxes(type.shape.size());
    for (const Dim& dim : type.shape) {
      Require(!dim.is_constant() || dim.value() >= 0, "the result ", type,
              " has a negative length");
    }
  }
  return types;
}

void FailInOp(const OpDef& op, const Operands& in, std::string_view module, const Error& cause) {
  const auto format = [](std::string* out, const TensorType* type) {
    type ? absl::StrAppend(out, *type) : absl::StrAppend(out, "_");
  };
  Fail(cause.kind(), op.name, "(", absl::StrJoin(in.types, ", ", format), ")",
       module.empty() ? "" : absl::StrCat(" in '", module, "'"), ": ", cause.what());
}

Tensors ApplyAll(const OpDef& op, const Tensors& inputs, const Attrs& attrs) {
  const auto is_missing = [&](const Attrs::Entry& entry) { return !attrs.Find(entry.first); };
  if (std::ssize(inputs) < op.inputs || std::ranges::any_of(op.defaults.entries(), is_missing)) {
    Tensors all_inputs = inputs;
    Attrs all_attrs = attrs;
    op.Complete(all_inputs, {}, all_attrs);
    return ApplyAll(op, all_inputs, all_attrs);
  }
  if (std::ranges::any_of(inputs, HasPlacements) && !Context().local)
    return ShardedCall::Dispatch(op, inputs, attrs);
  if (Context().autocast && op.IsPure()) {
    const std::shared_ptr<const CastPolicy> policy = Context().autocast;
    const ScopedValue off(Context().autocast, nullptr);
    return ApplyAll(op, policy->CastInputs(op, inputs), attrs);
  }
  if (std::ranges::any_of(inputs, NeedsDecoding)) return ApplyToEncoded(op, inputs, attrs);
  const Operands in = OperandsOf(inputs);
  try {
    return CurrentRuntime().Execute(op, inputs, attrs, InferTypes(op, in, attrs));
  } catch (const Error& error) {
    FailInOp(op, in, Context().module, error);
  }
}

}  // namespace lockstep
