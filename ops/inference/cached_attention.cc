#include "ops/inference/cached_attention.h"

#include <cmath>

#include "kernels/cpu/inference/cached_attention.h"
#include "ops/core/infer.h"
#include "ops/core/runtime.h"
#include "ops/math/attention.h"
#include "ops/placement/sharded_call.h"

namespace lockstep {
namespace {

enum CachedInput : uint8_t { kQuery, kKey, kValue, kBias, kCache, kRows, kPages, kCachedInputs };

Types InferCachedAttention(const Operands& in, const Attrs& attrs) {
  const TensorType& query = in[kQuery];
  RequireFloat(query);
  Require(query.rank() == 4 && query.shape[0] == 1 && Width(query).value() > 0 &&
              query.shape[2].value() > 0 && in[kCache].rank() == 4 && in[kPages].rank() == 2,
          "it takes queries [1, tokens, heads, width], a cache of four axes and pages of two");
  const Shape& cache = in[kCache].shape;
  RequireType(
      "the cache", in[kCache],
      {DType::kI64,
       {cache[0], cache[1], cache[2], kernels::cpu::WordsOfPageHead(Width(query).value())}});
  Require(cache[2].value() > 0 && query.shape[2].value() % cache[2].value() == 0,
          "the cache's heads do not divide the query's");
  Require(attrs.Int("layer") >= 0 && attrs.Int("layer") < cache[1].value(),
          "the cache has no such layer");
  Require(in.has(kKey) == in.has(kValue), "it takes keys and values, or neither");
  if (in.has(kKey)) {
    Require(in[kKey].rank() == 4, "the key must have four axes");
    RequireType("the key", in[kKey], {query.dtype, {1, in[kKey].shape[1], cache[2], Width(query)}});
    RequireType("the value", in[kValue], in[kKey]);
  }
  if (in.has(kBias)) {
    RequireFloats("the relative bias", in[kBias], {query.shape[2], Width(in[kBias])});
    Require(Width(in[kBias]).value() > 0, "the relative bias is empty");
  }
  RequireType("the pages", in[kPages], {DType::kI64, in[kPages].shape});
  RequireType("the rows", in[kRows], {DType::kI64, {in[kPages].shape[0], 3}});
  Require(attrs.Int("window") >= 0 &&
              (attrs.Flag("causal") || (attrs.Int("window") == 0 && !in.has(kBias))),
          "a window cannot be negative, and like a bias, it needs a causal mask");
  return {query};
}

// A rank's cache has its own heads.
Tensors PlaceCachedAttention(ShardedCall& call) { return call.Run({AlignAttentionHeads(call)}); }

const OpDef& kCachedAttention = DefineOp({
    .name = "cached_attention",
    .inputs = kCachedInputs,
    .optional = Inputs(kKey, kValue, kBias),
    .writes = Inputs(kCache),
    .writes_callers_input = true,
    .infer = InferCachedAttention,
    .placement = PlaceCachedAttention,
    .kernel =
        [](const Call& c) {
          Require(CurrentDevice() == Device::kCpu, "this program was compiled for the CPU");
          kernels::cpu::CachedAttention(
              {c.in[kQuery], c.in[kKey], c.in[kValue], c.in[kBias], c.in[kCache], c.in[kRows],
               c.in[kPages], c.attrs.Int("layer"), static_cast<float>(c.attrs.Float("scale")),
               c.attrs.Flag("causal"), c.attrs.Int("window")},
              c.out[0]);
        },
});

}  // namespace

Tensor CachedAttention(const Tensor& query, const Tensor& key, const Tensor& value,
                       const AttentionOptions& options, const CachedRows& rows, int64_t layer) {
  Require(options.dropout == 0 && !options.key_mask.defined(),
          "attention over a cache has no dropout and no key mask");
  Tensors inputs = {query, key, value, options.relative_bias};
  // Autocast leaves an op that writes alone. This one must round as `attention` does.
  if (const std::shared_ptr<const CastPolicy> policy = Context().autocast) {
    const ScopedValue off(Context().autocast, nullptr);
    inputs = policy->CastInputs(FindOp("attention"), inputs);
  }
  inputs.insert(inputs.end(), {rows.cache, rows.rows, rows.pages});
  return Apply(kCachedAttention, inputs,
               {{"layer", layer},
                {"scale", options.scale.value_or(1 / std::sqrt(query.dim(-1).value()))},
                {"causal", options.causal},
                {"window", options.window}});
}

}  // namespace lockstep
