#include "amp/autocast.h"

#include <algorithm>
#include <map>

#include "core/text.h"
#include "ops/autodiff/rule.h"
#include "ops/core/infer.h"
#include "ops/core/runtime.h"
#include "ops/state/encoded_weight.h"
#include "ops/state/parameter.h"
#include "ops/state/weight_copy.h"

namespace lockstep::amp {
namespace {

// Names in Paddle and PyTorch, and those that cover a second op here.
constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {
    {"attention", "unpadded_attention"},
    {"c_softmax_with_cross_entropy", "cross_entropy"},
    {"dropout", "unpadded_dropout"},
    {"elementwise_add", "add"},
    {"elementwise_div", "divide"},
    {"elementwise_mul", "multiply"},
    {"elementwise_sub", "subtract"},
    {"flash_attn", "attention"},
    {"flash_attn", "unpadded_attention"},
    {"gelu", "gelu_tanh"},
    {"layer_norm", "norm"},
    {"log_softmax", "softmax"},
    {"lookup_table", "embedding"},
    {"lookup_table_v2", "embedding"},
    {"matmul", "linear"},
    {"matmul_v2", "linear"},
    {"matmul_v2", "matmul"},
    {"pow", "power"},
    {"reduce_sum", "sum"},
    {"rms_norm", "norm"},
    {"softmax_with_cross_entropy", "cross_entropy"}};

std::vector<const OpDef*> OpsNamed(const std::string& name) {
  std::multimap<std::string, const OpDef*> known;
  for (const OpDef* op : AllOps()) {
    const GradientRule* rule = FindGradientRule(op->name);
    if (rule && !rule->forwards) known.emplace(op->name, op);
  }
  for (const auto& [other, own] : kOtherNames) known.emplace(other, &FindOp(own));
  std::vector<std::string> names;
  std::vector<const OpDef*> ops;
  for (const auto& [candidate, op] : known) {
    names.push_back(candidate);
    if (candidate == name) ops.push_back(op);
  }
  if (ops.empty()) {
    Fail("a cast list names '", name, "', which is no op", DidYouMean(name, names));
  }
  return ops;
}

bool HoldsFloats(const Tensor& tensor) { return tensor.defined() && IsFloat(tensor.dtype()); }

DType Widest(const Tensors& inputs) {
  std::optional<DType> widest;
  for (const Tensor& input : inputs) {
    if (!HoldsFloats(input)) continue;
    widest = widest.value_or(input.dtype()) == input.dtype() ? input.dtype() : DType::kF32;
  }
  return widest.value_or(DType::kF32);
}

bool HasScalar(const Tensors& pair) {
  return std::ranges::all_of(pair, HoldsFloats) &&
         (IsScalarBeside(pair[0].type(), pair[1].type()) ||
          IsScalarBeside(pair[1].type(), pair[0].type()));
}

class Policy final : public CastPolicy {
 public:
  explicit Policy(const AutocastOptions& options)
      : low_(options.dtype),
        lowers_weights_(options.level == Level::kO2),
        keeps_copies_(options.keep_weight_copies || lowers_weights_) {
    Require(IsFloat(low_), "autocast needs f16 or bf16, not ", low_);
    List(options.white_list, AmpClass::kLow);
    List(options.black_list, AmpClass::kFull);
  }

  Tensors CastInputs(const OpDef& op, const Tensors& given) const override {
    const auto listed = listed_.find(&op);
    const AmpClass kind = listed == listed_.end() ? op.amp : listed->second;
    Tensors inputs = given;
    if (kind == AmpClass::kKeepWeights) return inputs;
    for (Tensor& input : inputs) {
      if (!HoldsFloats(input)) continue;
      if (kind == AmpClass::kFull) {
        input = Cast(input, DType::kF32);
      } else if (kind == AmpClass::kLow || (lowers_weights_ && input.impl().is_parameter)) {
        input = Lower(input);
      }
    }
    if (kind == AmpClass::kFollow || (kind == AmpClass::kArithmetic && !HasScalar(inputs))) {
      const DType widest = Widest(inputs);
      for (Tensor& input : inputs) {
        if (HoldsFloats(input)) input = Cast(input, widest);
      }
    }
    return inputs;
  }

  bool Lists(const OpDef& op) const override { return listed_.contains(&op); }

 private:
  void List(const std::vector<std::string>& names, AmpClass kind) {
    for (const std::string& name : names) {
      for (const OpDef* op : OpsNamed(name)) {
        Require(listed_.try_emplace(op, kind).first->second == kind, "'", name,
                "' is on both cast lists");
      }
    }
  }

  Tensor Lower(const Tensor& x) const {
    if (x.impl().is_parameter && FormOf(x) != nullptr) return ViewOf(x, {low_, x.shape()});
    // At ZeRO stage 3 a cast would hold the whole weight until backward, and a copy is sharded too.
    const bool kept = x.impl().is_parameter && (keeps_copies_ || ParameterOf(x).zero_stage == 3) &&
                      KeepCopy(x, low_).dtype() == low_;
    return kept ? Apply(CastWeightOp(), {x}, {DTypeEntry(low_)}) : Cast(x, low_);
  }

  DType low_;
  bool lowers_weights_;
  bool keeps_copies_;
  std::map<const OpDef*, AmpClass> listed_;
};

}  // namespace

AutocastScope::AutocastScope(const AutocastOptions& options)
    : policy_(Context().autocast,
              options.dtype == DType::kF32 ? nullptr : std::make_shared<Policy>(options)) {}

}  // namespace lockstep::amp
