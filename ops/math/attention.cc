#include "ops/math/attention.h"

#include <cmath>

#include "core/memory/accelerator.h"
#include "ops/core/infer.h"
#include "ops/core/runtime.h"
#include "ops/math/swapped_attention.h"
#include "ops/math/unpadded.h"
#include "ops/ops.h"
#include "ops/placement/leaves.h"
#include "ops/placement/sharded_call.h"

namespace lockstep {
namespace {

// The attribute is left out where there is no window, so that older releases read such a program.
int64_t WindowOf(const Attrs& attrs) { return attrs.Find("window") ? attrs.Int("window") : 0; }

bool IsUnpadded(const Attrs& attrs) { return attrs.Find("longest") != nullptr; }

// `side` is 0 for the queries and 1 for the keys.
kernels::SampleStarts SamplesOf(const Call& call, int side) {
  if (!IsUnpadded(call.attrs)) return {};
  const kernels::Array& starts = call.in.last(2)[side];
  return {starts.as<int64_t>(), starts.size(), call.attrs.Dims("longest")[side].value()};
}

// 1 + 2 + ... + n
double Triangle(double n) { return n > 0 ? n * (n + 1) / 2 : 0; }

Tensors PlaceAttention(ShardedCall& call) {
  const Shard& heads = AlignAttentionHeads(call);
  call.attrs().Set("first",
                   call.attrs().Int("first") + heads.OwnUnits().start * heads.unit.value());
  if (call.attrs().Find(kKeyLeaves) != nullptr) {
    const int64_t leaves = call.attrs().Int(kKeyLeaves);
    const bool in_tree = RanksHoldSubtrees(leaves);
    call.attrs().Set(kKeyLeaves, in_tree ? leaves / heads.ranks.size() : 0);
    if (in_tree) {
      call.attrs().Set(kRanksSumGradient, 1);
      call.KeepWhole(1);
      call.KeepWhole(2);
    }
  }
  return call.Run({heads, heads.At(1)});
}

const OpDef& kAttention = DefineOp({
    .name = "attention",
    .inputs = 6,
    .optional = kOptionalAttentionInputs,
    .defaults = DropoutDefaults(),
    .draws_dropout = true,
    .amp = AmpClass::kLow,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      const TensorType query = CheckAttention(in, attrs);
      return {query, AttentionStatsType(query)};
    },
    .placement = PlaceAttention,
    .kernel =
        [](const Call& c) {
          c.backend.attention(AttentionInputsOf(c, ProjectionsIn(c.in, c.attrs)),
                              {c.out[0], c.out[1]});
        },
    .flops = AttentionFlops,
});

const OpDef& kUnpaddedAttention = DefineVariant(kAttention, "unpadded_attention", 2);

// Returns the longest rows.
const Shape& CheckUnpadded(const Operands& in, const Attrs& attrs) {
  const size_t first = in.size() - 2;
  const Shape& longest = attrs.Dims("longest");
  Require(longest.size() == 2 && in.has(first) && in.has(first + 1) && !in.has(4),
          "rows without padding need both sides' starts and longest rows, and take no key mask");
  CheckRowStarts(in[first], in[0]);
  RequireType("the starts of the keys' rows", in[first + 1], in[first]);
  for (const int side : {0, 1}) {
    Require(MayBeAtMost(0, longest[side]) && MayBeAtMost(longest[side], in[side].shape[1]),
            "the longest row cannot have ", longest[side], " tokens");
  }
  return longest;
}

// See kKeyLeaves.
int64_t LeavesOfLoneKey(const Tensor& query, const Tensor& key, const Tensor& value) {
  const auto is_lone = [](const Tensor& x) {
    return x.defined() && x.rank() == 4 && x.dim(2) == 1 && FindShard(x) == nullptr;
  };
  if (!is_lone(key) || !is_lone(value) || !Context().grad_enabled ||
      !(key.requires_grad() || value.requires_grad()) || TargetsGpu() || !query.defined() ||
      query.rank() != 4)
    return 0;
  const Dim heads = WholeShape(query)[2];
  return heads.is_constant() && heads.value() > 0 ? LeavesOfHeads(heads.value()) : 0;
}

Attrs KeyLeavesOf(const Tensor& query, const Tensor& key, const Tensor& value) {
  const int64_t leaves = LeavesOfLoneKey(query, key, value);
  return leaves > 1 ? Attrs{{kKeyLeaves, leaves}} : Attrs();
}

Tensor Attend(const OpDef& op, Tensors inputs, const AttentionOptions& options, Attrs attrs) {
  attrs.Set("causal", options.causal);
  if (options.scale) attrs.Set("scale", *options.scale);
  if (options.window != 0) attrs.Set("window", options.window);
  inputs.insert(inputs.begin() + 3,
                {options.relative_bias, options.key_mask, DrawDropout(options.dropout, attrs)});
  return Apply(op, inputs, attrs);
}

}  // namespace

const Shard& AlignAttentionHeads(ShardedCall& call) {
  constexpr int kHeads = 2;
  const auto is_run_of_heads = [](const Shard& shard) {
    return shard.axis == kHeads && shard.sections == 1 && shard.IsEven();
  };
  const Shard& heads = call.shard();
  if (call.lead() != 0 || !is_run_of_heads(heads))
    call.Refuse("attention needs the query's heads to be sharded, equally many on each rank");
  call.Align(0, heads);
  for (const size_t i : {1, 2}) {
    const Tensor& x = call.input(i);
    if (!x.defined()) continue;
    if (const Shard* own = FindShard(x); own != nullptr && is_run_of_heads(*own)) {
      call.Align(i, *own);
    } else if (!CurrentRuntime().TakeAsShard(x) && x.dim(kHeads) != 1) {
      call.Refuse("the key and the value need their heads sharded too, or only one head");
    }
  }
  call.Align(3, 0);
  return heads;
}

TensorType CheckAttention(const Operands& in, const Attrs& attrs) {
  Require(in[0].rank() == 4 && in[1].rank() == 4,
          "query and key must be [batch, length, heads, width]");
  RequireFloat(in[0]);
  Shape query = in[0].shape;
  const Shape& key = in[1].shape;
  RequireType("the key", in[1], {in[0].dtype, {query[0], key[1], key[2], query[3]}});
  RequireType("the value", in[2], in[1]);
  Require(query[2].DivideExactly(key[2]).has_value(), "the ", key[2],
          " key heads do not divide the ", query[2], " query heads");
  if (IsJoint(attrs)) {
    Require(key == query && query[2].value() % 3 == 0, "joint heads must divide into thirds");
    query[2] = query[2].value() / 3;
  }
  const Shape most = IsUnpadded(attrs) ? CheckUnpadded(in, attrs) : Shape{query[1], key[1]};
  if (in.has(3)) RequireFloats("the relative bias", in[3], {query[2], most[0] + most[1] - 1});
  if (in.has(4)) RequireType("the key mask", in[4], {DType::kBool, {key[0], key[1]}});
  CheckDropout(in, 5, attrs);
  attrs.Flag("causal");  // It must be there.
  Require(WindowOf(attrs) >= 0, "the window cannot be negative");
  return {in[0].dtype, query};
}

Projections ProjectionsIn(std::span<const kernels::Array> arrays, const Attrs& attrs) {
  if (!IsJoint(attrs)) return {arrays[0], arrays[1], arrays[2]};
  Projections thirds;
  for (int i = 0; i < 3; ++i) {
    kernels::Array& third = thirds[i] = arrays[0];
    third.extents[2] /= 3;
    third.data =
        third.as<std::byte>() + i * third.extents[2] * third.columns() * SizeOf(third.dtype);
  }
  return thirds;
}

kernels::AttentionInputs AttentionInputsOf(const Call& call, const Projections& projections) {
  const double scale =
      call.attrs.Find("scale") ? call.attrs.Float("scale") : 1 / std::sqrt(call.in[0].columns());
  return {.query = projections[0],
          .key = projections[1],
          .value = projections[2],
          .key_mask = call.in[4],
          .relative_bias = call.in[3],
          .scale = static_cast<float>(scale),
          .causal = call.attrs.Flag("causal"),
          .dropout = DropoutMaskOf(call.in[5], call.attrs),
          .window = WindowOf(call.attrs),
          .query_samples = SamplesOf(call, 0),
          .key_samples = SamplesOf(call, 1),
          .joint = IsJoint(call.attrs)};
}

TensorType AttentionStatsType(const TensorType& query) {
  return {DType::kF32, {query.shape[0], query.shape[2], query.shape[1], 2}};
}

TensorType BiasGradientType(const Operands& in, const Attrs& attrs) {
  const Dim& rows = in[IsUnpadded(attrs) ? in.size() - 1 : 0].shape[0];
  return {DType::kF32, {rows, in[3].shape[0], in[3].shape[1]}};
}

// Rows without padding count as if all had the mean length.
double AttentionFlops(const Call& call) {
  const auto rows = static_cast<double>(IsUnpadded(call.attrs) ? call.in.back().size() : 1);
  const double queries = static_cast<double>(call.in[0].extents[1]) / rows;
  const double keys = static_cast<double>(call.in[1].extents[1]) / rows;
  const auto window = static_cast<double>(WindowOf(call.attrs));
  const bool causal = call.attrs.Flag("causal");
  double hidden = causal ? (queries - 1) / 2 : 0;  // From the average query.
  if (window > 0 && queries > 0) {
    const double after = causal ? 0 : Triangle(queries - window);
    hidden += (Triangle(keys - window) - Triangle(keys - queries - window) + after) / queries;
  }
  const int64_t elements = call.in[0].size() / (IsJoint(call.attrs) ? 3 : 1);
  return 4 * static_cast<double>(elements) * (keys - hidden);
}

Tensor Attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  return Attend(kAttention, {query, key, value}, options, KeyLeavesOf(query, key, value));
}

Tensor UnpaddedAttention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const AttentionOptions& options, const UnpaddedRows& query_rows,
                         const UnpaddedRows& key_rows) {
  Attrs attrs = KeyLeavesOf(query, key, value);  // Before a swap, which may leave one of several.
  attrs.Set("longest", Shape{query_rows.longest, key_rows.longest});
  const auto attend = [&](Tensors inputs, const AttentionOptions& how) {
    inputs.insert(inputs.end(), {query_rows.starts, key_rows.starts});
    return Attend(kUnpaddedAttention, std::move(inputs), how, attrs);
  };
  if (!query_rows.runs) return attend({query, key, value}, options);
  const TokenRunScope all_tokens(nullptr);
  const SwappedHeads heads(query, key, query_rows.runs, key_rows.runs);
  AttentionOptions own = options;
  own.relative_bias = heads.Bias(options.relative_bias);
  attrs.Set("first", heads.HeadOffset());
  return heads.Back(attend({heads.Query(query), heads.Key(key), heads.Key(value)}, own));
}

}  // namespace lockstep
