#include "ops/autodiff/mixture.h"

#include "ops/autodiff/rule.h"
#include "ops/core/infer.h"
#include "ops/core/runtime.h"
#include "ops/experts/expert_kernels.h"
#include "ops/experts/expert_ops.h"
#include "ops/math/fused.h"
#include "ops/math/linear_part.h"
#include "ops/placement/value_placement.h"
#include "ops/scopes.h"
#include "ops/state/encoded_weight.h"
#include "ops/state/pieces.h"

namespace lockstep {
namespace {

// experts_grad(dy, scales, starts, gate, up, weights...) gives ExpertKernels::Gradients.
const OpDef& kExpertsGrad = DefineOp({
    .name = "experts_grad",
    .inputs = OpDef::kVariadic,
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      Require(in.size() > 5, "it needs the experts' weights");
      const TensorType wide = CheckExpertRows(in[0], in[1], in[2], attrs);
      const int64_t experts = CheckExpertWeights(std::span(in.types).subspan(5), in[0], attrs);
      RequireType("the starts", in[2], {DType::kI64, {experts + 1}});
      RequireType("the gate", in[3], wide);
      RequireType("the up projection", in[4], wide);
      return {in[0], in[1], wide, wide, wide};
    },
    .kernel =
        [](const Call& c) {
          const ExpertKernels experts(c, c.in.subspan(5));
          ForEachExpert(RowStarts(c.in[2], c.in[0].rows()),
                        [&](int64_t expert, distributed::Range rows) {
                          const auto in = [&](size_t i) { return PartOf(c.in[i], rows); };
                          const auto out = [&](size_t i) { return PartOf(c.out[i], rows); };
                          experts.Backward(expert, in(0), in(1), {in(3), in(4)},
                                           {out(0), out(1), {out(2), out(3)}, out(4)});
                        });
        },
    .flops = ExpertFlops,
});

// The gradient that an Addend::kRunProduct stands for.
const OpDef& kRunProduct = DefineOp({
    .name = "run_product",
    .inputs = 3,
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      return {CheckRunFactors(in[0], in[1], in[2])};
    },
    .kernel =
        [](const Call& c) {
          const distributed::Range rows = RunOfRows(c.in[2], c.in[0].rows());
          const kernels::Array a = PartOf(c.in[0], rows);
          const kernels::Array b = PartOf(c.in[1], rows);
          c.backend.matmul(ProductOverRows(a, b), a, b, {}, c.out[0]);
        },
    .flops = [](const Call& c) { return RunProductFlops(c.in[0], c.in[1], c.attrs); },
});

struct MixtureRule {
  // The node's inputs are the first two and the weights. It saves all of these, and the weights.
  enum Saved : uint8_t { kX, kScales, kTokens, kStarts, kGate, kUp, kFirstSavedWeight };
  static constexpr int kFirstWeight = 2;

  static int WeightCount(const Backprop& b) {
    return static_cast<int>(b.node.inputs.size()) - kFirstWeight;
  }

  Tensors operator()(const Node& node, const Tensors& gradients, AddDirectly add) const {
    const Backprop b{node, attrs, gradients, add};
    const Tensor dy = Embedding(b.dy(), b.input(kTokens));
    Tensors results = is_spread ? OnExpertRanks(b, dy) : OnThisRank(b, dy);
    results[kX] = SumRowsByToken(results[kX], b.input(kTokens), b.input_type(kX).shape[0]);
    return results;
  }

  // Each of these two gives the inputs' gradients, but that of `x` for each row.

  Tensors OnThisRank(const Backprop& b, const Tensor& dy) const {
    Tensors inputs = {dy, b.input(kScales), b.input(kStarts), b.input(kGate), b.input(kUp)};
    for (int i = 0; i < WeightCount(b); ++i) inputs.push_back(b.input(kFirstSavedWeight + i));
    const Tensors grads = ApplyAll(kExpertsGrad, inputs, attrs);
    Tensors results = {grads[0], grads[1]};
    results.resize(b.node.inputs.size());
    Tensor rows;
    // From the last, which is the order in which ranks send their sums.
    for (int i = WeightCount(b); i-- > 0;) {
      const int input = kFirstWeight + i;
      if (!b.needs(input)) continue;
      if (!rows.defined()) rows = Embedding(b.input(kX), b.input(kTokens));
      const int which = i % kExpertWeights;
      const Addend product{.form = Addend::kRunProduct,
                           .operands = {which == kExpertDown ? dy : grads[2 + which],
                                        which == kExpertDown ? grads[4] : rows,
                                        Window(b.input(kStarts), i / kExpertWeights, 2)},
                           .runs = WeightCount(b) / kExpertWeights};
      if (b.add_directly(input, product)) continue;
      // At once, so that the gradients of all experts never exist together.
      const Tensor whole = Apply(kRunProduct, product.operands, {{"runs", product.runs}});
      if (!b.add_directly(input, {Addend::kWhole, {whole}})) results[input] = whole;
    }
    return results;
  }

  // The other ranks' rows have no place in this rank's graph, so the op that receives them also
  // adds to the sums. See ops/sums/spread_experts_grad.h.
  Tensors OnExpertRanks(const Backprop& b, const Tensor& dy) const {
    constexpr size_t kLossScale = 14;
    Tensors inputs;
    Attrs all = attrs;
    for (const Tensor& value : {Embedding(b.input(kX), b.input(kTokens)), dy, b.input(kScales),
                                b.input(kStarts), Tensor()})
      inputs.insert(inputs.end(), {{}, {}, value});
    const auto borrow = [&](const Tensors& sum, const Attrs& how) {
      std::copy_n(sum.begin(), 2, inputs.end() - 3);
      inputs[kLossScale] = sum[3];
      for (const auto& [name, value] : how.entries()) all.Set(name, value);
    };
    for (int i = 0; i < WeightCount(b); ++i) {
      inputs.insert(inputs.end(), {{}, {}, b.input(kFirstSavedWeight + i)});
      if (!b.needs(kFirstWeight + i)) continue;
      Require(b.add_directly(kFirstWeight + i,
                             {.form = Addend::kLent, .operands = {Tensor()}, .borrow = borrow}),
              "on expert ranks, an expert's gradient exists only in its sum; use Backward, and no "
              "hook");
    }
    return ApplyAll(FindOp("spread_experts_grad"), inputs, all);
  }

  Attrs attrs;
  bool is_spread;
};

Attrs AttrsOf(const ExpertSet& experts) {
  kernels::WeightEncoding encoding = kernels::WeightEncoding::kFloats;
  for (const Tensor& weight : experts.weights) {
    RequireReplicated("an expert's weight", weight);
    const EncodedForm* form = FormOf(weight);
    if (form != nullptr && form->coding.is_quantized()) encoding = form->coding.encoding;
  }
  return {{"activation", std::string(GateName(experts.activation))},
          {"width", experts.weights.at(kExpertGate).dim(0).value()},
          {"encoding", std::string(kernels::TraitsOf(encoding).name)}};
}

}  // namespace

Tensor MixExperts(const Tensor& x, const Tensor& scales, const Routes& routes,
                  const ExpertSet& experts) {
  RequireReplicated("the experts' input", x);
  const bool is_spread = routes.starts.dim(0) != std::ssize(experts.weights) / kExpertWeights + 1;
  MixtureRule rule{AttrsOf(experts), is_spread};
  if (is_spread) rule.attrs.Set("name", Context().module);
  Tensors operands = {x};
  operands.insert(operands.end(), experts.weights.begin(), experts.weights.end());
  const std::shared_ptr<const CastPolicy> autocast = Context().autocast;
  const ScopedValue no_casts(Context().autocast, nullptr);
  if (autocast) operands = autocast->CastInputs(FindOp("linear"), operands);
  const Tensor row_scales = Embedding(Reshape(scales, {routes.places.dim(0), 1}), routes.places);
  operands.insert(operands.begin() + MixtureRule::kScales, row_scales);

  const bool records = NeedsNode(operands);
  Tensors saved = {operands[0], row_scales, routes.tokens, routes.starts, {}, {}};
  Tensor y;
  {
    const NoGradScope no_grad;
    Tensors inputs = {Embedding(operands[0], routes.tokens), row_scales, routes.starts};
    for (const Tensor& weight : std::span(operands).subspan(MixtureRule::kFirstWeight))
      inputs.push_back(saved.emplace_back(Stored(weight)));
    Attrs attrs = rule.attrs;
    if (!is_spread) attrs.Set("keeps", records);
    const Tensors outputs = ApplyAll(is_spread ? SpreadExpertsOp() : ExpertsOp(), inputs, attrs);
    std::copy(outputs.begin() + 1, outputs.end(), saved.begin() + MixtureRule::kGate);
    y = Cast(SumRowsByToken(outputs[0], routes.tokens, x.dim(0)), outputs[0].dtype());
  }
  if (!records) return y;
  const std::shared_ptr<Node> node = Connect("experts", operands, {y});
  for (const Tensor& tensor : saved) node->saved.emplace_back(tensor);
  node->rule = std::move(rule);
  return y;
}

}  // namespace lockstep
