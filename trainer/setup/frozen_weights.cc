#include "trainer/setup/frozen_weights.h"

#include <algorithm>
#include <set>

#include "core/status.h"
#include "nn/frozen.h"
#include "ops/state/encoded_weight.h"
#include "ops/state/weight_copy.h"
#include "serving/folder.h"
#include "static/tracer.h"
#include "trainer/config/precision.h"
#include "trainer/setup/setup.h"

namespace lockstep::trainer {
namespace {

bool IsOpenMatrix(const Tensor& weight) {
  const EncodedForm* form = FormOf(weight);
  return !weight.requires_grad() && weight.rank() == 2 && !(form && form->coding.is_quantized());
}

// The names of the weights that the forward pass only ever rounds to `low`. It depends on the
// model, the level and the cast lists, so a trace tells.
std::set<std::string> OnlyRounded(const Setup& setup, const models::Network& model, DType low) {
  const NoGradScope no_grad;
  const amp::AutocastScope autocast(AutocastOf(setup.options()));
  const auto forward = [&](const TensorMap& inputs) { return setup.task().Forward(model, inputs); };
  // What cannot be traced may still run eagerly.
  const absl::StatusOr<ir::Traced> traced =
      CatchErrors([&] { return ir::Trace(forward, setup.CollateSample({Example()}).feed.types); });
  for (const Tensor& weight : model.Parameters()) MutableParameterOf(weight).copy = {};
  if (!traced.ok()) return {};
  const ir::StaticProgram& program = traced->program;
  std::set<std::string> rounded;
  std::set<std::string> others;
  for (const ir::Instruction& instruction : program.instructions) {
    const bool rounds = (instruction.op == &FindOp("cast") || instruction.op == &CastWeightOp()) &&
                        program.values[instruction.outputs[0]].type.dtype == low;
    for (const ir::ValueId id : instruction.inputs) {
      if (id != ir::kAbsent) (rounds ? rounded : others).insert(program.values[id].name);
    }
  }
  std::erase_if(rounded, [&](const std::string& name) { return others.contains(name); });
  return rounded;
}

// For `plan`, which leaves a model's weights on the hub.
DType DTypeInConfig(const Json& config) {
  const Json& name = config[config.Has("dtype") ? "dtype" : "torch_dtype"];
  if (name == Json("bfloat16")) return DType::kBF16;
  return name == Json("float16") ? DType::kF16 : DType::kF32;
}

// Unset where nothing would be saved.
std::optional<DType> DTypeFor(const Setup& setup, const Tensor& weight, DType exact, DType low) {
  const Options& o = setup.options();
  if (o.stored) return ParseDType(o.stored->manifest()[kHeldKey].String(weight.name(), ""));
  // Under autocast even an f32 weight gains: a product rounds it as it reads, and needs no copy.
  return exact != DType::kF32 || low != DType::kF32 ? std::optional(exact) : std::nullopt;
}

}  // namespace

void HoldFrozenWeights(const Setup& setup, const models::LoadedModel& loaded) {
  const Options& o = setup.options();
  const models::Network& model = *loaded.model;
  const bool quantizes = o.adapter.load_in_4bit || o.adapter.load_in_8bit;
  const char* const flag = o.adapter.load_in_4bit ? "load_in_4bit" : "load_in_8bit";
  Require(!quantizes || !o.stored || o.stored->manifest()["fixed"].Has(flag), "--", flag,
          " conflicts with the program, which was compiled without it");
  if (o.command == kTrain && !loaded.adapter) {
    Require(!quantizes, "--", flag,
            " is for frozen weights, and this run trains all; add --use_peft");
    return;
  }
  if (o.stored && o.command != kTrain) return;  // It has weights of its own.
  // `compile` lays out f32 weights for the CPU's kernel, which is faster than any narrower form.
  if (o.command == kInference && !quantizes) return;
  if (!loaded.adapter) model.SetFrozen(true);

  const DType low = AutocastOf(o).dtype;
  const std::set<std::string> rounded =
      low == DType::kF32 ? std::set<std::string>() : OnlyRounded(setup, model, low);
  if (quantizes) {
    WithContext(absl::StrCat("--", flag), [&] {
      nn::Quantize(model,
                   o.adapter.load_in_4bit ? nn::Quantization::kNf4 : nn::Quantization::kInt8);
    });
  }
  const bool unread =
      o.is_dry_run && !o.model.model_name_or_path.empty() && loaded.fingerprint.empty();
  for (const Tensor& weight : model.Parameters()) {
    if (!IsOpenMatrix(weight)) continue;
    const DType exact = unread ? DTypeInConfig(setup.context().config) : ExactDType(weight);
    if (rounded.contains(weight.name())) {
      HoldAsFloats(weight, low, /*must_be_exact=*/false);
    } else if (const std::optional<DType> dtype = DTypeFor(setup, weight, exact, low)) {
      HoldAsFloats(weight, *dtype, /*must_be_exact=*/true);
    }
  }
}

Json HeldDTypes(const models::Network& model) {
  Json held = Json::Object();
  for (const Tensor& weight : model.Parameters()) {
    if (IsOpenMatrix(weight) && FormOf(weight) != nullptr)
      held.Set(weight.name(), std::string(NameOf(FormOf(weight)->stored.dtype)));
  }
  return held;
}

}  // namespace lockstep::trainer
