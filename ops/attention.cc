#include "ops/attention.h"

#include <cmath>

#include "ops/divided.h"
#include "ops/infer.h"
#include "ops/ops.h"

namespace lockstep {
namespace {

const OpDef& kAttention = DefineOp({
    .name = "attention",
    .inputs = 6,
    .optional = kOptionalAttentionInputs,
    .amp = AmpClass::kLow,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      CheckAttention(in, attrs);
      return {in[0], AttentionStatsType(in[0])};
    },
    .kernel =
        [](const Call& c) { c.backend.attention(AttentionInputsOf(c), {c.out[0], c.out[1]}); },
    .flops = AttentionFlops,
});

}  // namespace

void CheckAttention(const Operands& in, const Attrs& attrs) {
  Require(in[0].rank() == 4 && in[1].rank() == 4,
          "query and key must be [batch, length, heads, width]");
  RequireFloat(in[0]);
  const Shape& query = in[0].shape;
  const Shape& key = in[1].shape;
  RequireType("the key", in[1], {in[0].dtype, {query[0], key[1], key[2], query[3]}});
  RequireType("the value", in[2], in[1]);
  Require(query[2].DivideExactly(key[2]).has_value(), "the ", key[2],
          " key heads do not divide the ", query[2], " query heads");
  if (in.has(3)) RequireFloats("the relative bias", in[3], {query[2], query[1] + key[1] - 1});
  if (in.has(4)) RequireType("the key mask", in[4], {DType::kBool, {key[0], key[1]}});
  CheckDropout(in, 5, attrs);
  attrs.Flag("causal");
}

kernels::AttentionInputs AttentionInputsOf(const Call& call) {
  const double scale =
      call.attrs.Find("scale") ? call.attrs.Float("scale") : 1 / std::sqrt(call.in[0].columns());
  return {.query = call.in[0],
          .key = call.in[1],
          .value = call.in[2],
          .key_mask = call.in[4],
          .relative_bias = call.in[3],
          .scale = static_cast<float>(scale),
          .causal = call.attrs.Flag("causal"),
          .dropout = DropoutMaskOf(call.in[5], call.attrs)};
}

TensorType AttentionStatsType(const TensorType& query) {
  return {DType::kF32, {query.shape[0], query.shape[2], query.shape[1], 2}};
}

double AttentionFlops(const Call& call) {
  const double hidden =
      call.attrs.Flag("causal") ? static_cast<double>(call.in[0].extents[1] - 1) / 2 : 0;
  return 4 * static_cast<double>(call.in[0].size()) *
         (static_cast<double>(call.in[1].extents[1]) - hidden);
}

Tensor Attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  Attrs attrs = {{"causal", options.causal}};
  if (options.scale) attrs.Set("scale", *options.scale);
  if (IsDivided(query))
    attrs.Set("first",
              distributed::Group(distributed::Axis::kTensor).rank() * query.dim(2).value());
  const Tensor step_key = DrawDropout(options.dropout, attrs);
  return Apply(kAttention, {query, key, value, options.relative_bias, options.key_mask, step_key},
               attrs);
}

}  // namespace lockstep
