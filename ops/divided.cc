#include "ops/divided.h"

#include "core/scoped.h"
#include "distributed/buckets.h"
#include "distributed/ordered_sums.h"
#include "ops/collectives.h"
#include "ops/infer.h"
#include "ops/runtime.h"
#include "ops/storage.h"

namespace lockstep {
namespace {

using distributed::Axis;
using distributed::Group;

Types SameFloats(const Operands& in, const Attrs& /*attrs*/) {
  RequireFloat(in[0]);
  return {in[0]};
}

// A view, for a value that each rank uses with its own part of a weight. Its gradient is summed.
const OpDef& kSpread =
    DefineOp({.name = "spread", .inputs = 1, .amp = AmpClass::kKeepWeights, .infer = SameFloats});

const OpDef& kSumOverTensorRanks = DefineOp({
    .name = "sum_over_tensor_ranks",
    .inputs = 1,
    .amp = AmpClass::kKeepWeights,
    .infer = SameFloats,
    .kernel =
        [](const Call& c) {
          distributed::SumOverTensorRanks(distributed::SpanOf(c.in[0]),
                                          distributed::SpanOf(c.out[0]), c.attrs.String("name"));
        },
    .sends =
        [](const Call& c) {
          return 2 * BytesToSpread(static_cast<double>(distributed::SpanOf(c.in[0]).bytes()),
                                   Axis::kTensor);
        },
});

// Gives its third input, the loss, the gradient of a cross-entropy whose rows have the fourth's
// sums.
const OpDef& kJoinedCrossEntropy = DefineOp({
    .name = "joined_cross_entropy",
    .inputs = 4,
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireType("the loss", in[2], {DType::kF32, Rows(in[0])});
      return {in[2]};
    },
    .kernel = [](const Call& c) { c.backend.cast(c.in[2], c.out[0]); },
});

Tensor Marked(Tensor x, std::optional<Features> features) {
  x.impl().features = features;
  return x;
}

// Layers that read one value share one, so that their gradients cross the ranks together.
Tensor Spread(const Tensor& x) {
  if (!Context().grad_enabled || !x.requires_grad()) return x;
  if (!x.impl().computed) return Apply(kSpread, {x});
  if (!x.impl().spread.defined()) x.impl().spread = Apply(kSpread, {x});
  return x.impl().spread;
}

Tensor JoinedAs(const Tensor& x, const Features& features) {
  const auto zeros = [&](int64_t length) { return Zeros(Rows(x.type(), {length}), x.dtype()); };
  return SumOverTensorRanks(
      Concat({zeros(features.own.start), x, zeros(features.length - features.own.end())}, -1));
}

// Each rank's value, along a new last axis.
Tensor SideBySide(const Tensor& x) {
  return JoinedAs(Unsqueeze(x, -1),
                  {{Group(Axis::kTensor).rank(), 1}, Group(Axis::kTensor).size()});
}

// True for the indices that are this rank's. The first and the last rank also take those that are
// out of range, so that their kernels refuse them.
Tensor IsOwn(const Tensor& indices, const Features& features) {
  constexpr double kFar = 0x1p62;
  const Tensor from = GreaterEqual(
      indices, features.own.start == 0 ? -kFar : static_cast<double>(features.own.start));
  return Where(
      from,
      Less(indices,
           features.own.end() == features.length ? kFar : static_cast<double>(features.own.end())),
      0);
}

}  // namespace

const Division* DivisionOf(const Tensor& weight) {
  if (!weight.defined() || !weight.impl().is_parameter) return nullptr;
  const std::optional<Division>& division = StorageOf(weight).placement.division;
  return division ? &*division : nullptr;
}

bool IsDivided(const Tensor& value) { return value.defined() && value.impl().features; }

void RefuseDivided(std::string_view op, const Tensor& value) {
  if (Context().role != Role::kForward || (!IsDivided(value) && !DivisionOf(value))) return;
  Fail(op, "(", value.type(), ") in '", Context().module,
       "': each tensor rank has only some of these features; "
       "divide the inputs of the linear layer that follows, or leave the one before whole");
}

Tensor SumOverTensorRanks(const Tensor& x) {
  return Marked(Apply(kSumOverTensorRanks, {x}, {{"name", Context().module}}), std::nullopt);
}

int64_t FirstFeature(const Tensor& x) {
  const std::optional<Features>& features = x.impl().features;
  if (!features) return 0;
  Require(x.dim(-1) == features->own.count, "the last axis of ", x.type(),
          " is not the one that the tensor ranks divide");
  return features->own.start;
}

Tensor Joined(const Tensor& x) {
  const std::optional<Features>& features = x.impl().features;
  return features ? JoinedAs(x, {{FirstFeature(x), features->own.count}, features->length}) : x;
}

Tensor DividedLinear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                     WeightLayout layout) {
  const Division& division = *DivisionOf(weight);
  const Attrs attrs = {{"out_in", layout == WeightLayout::kOutIn}};
  if ((division.axis == 0) == (layout == WeightLayout::kOutIn)) {
    RefuseDivided("linear", x);
    return Marked(Apply(FindOp("linear"), {Spread(x), weight, bias}, attrs),
                  Features{division.OwnRange(), division.length});
  }
  const Tensor sum = SumOverTensorRanks(Apply(FindOp("linear"), {x, weight, {}}, attrs));
  return bias.defined() ? Cast(sum + bias, sum.dtype()) : sum;
}

Tensor DividedEmbedding(const Tensor& table, const Tensor& ids) {
  const Division& division = *DivisionOf(table);
  const Features features{division.OwnRange(), division.length};
  if (division.axis == 1) return Marked(Apply(FindOp("embedding"), {table, ids}), features);
  const Tensor own = IsOwn(ids, features);
  const Tensor rows = Apply(FindOp("embedding"),
                            {table, Where(own, ids - static_cast<double>(features.own.start), 0)});
  return SumOverTensorRanks(Where(Unsqueeze(own, -1), rows, 0));
}

Tensor DividedCrossEntropy(const Tensor& logits, const Tensor& labels) {
  const ScopedValue no_casts(Context().autocast, nullptr);
  const Tensor ignored = Equal(labels, kIgnoreLabel);
  const Tensor own = IsOwn(labels, logits.impl().features.value_or(Features{}));
  const Tensor local =
      Where(ignored, labels,
            Where(own, labels - static_cast<double>(FirstFeature(logits)), kernels::kForeignLabel));
  // A row's log-sum is a shift and a rest. Those of the whole row follow from each rank's.
  const Tensors part =
      ApplyAll(FindOp("cross_entropy"), {Marked(logits.Detach(), std::nullopt), local});
  const Tensors sums = Split(part[1], -1, {1, 1});
  const Tensors all = Split(SideBySide(part[1]), -2, {1, 1});
  const Tensor shift = Max(all[0], {-1});
  const Tensor rest = Log(Sum(Exp(all[0] - Unsqueeze(shift, -1) + all[1]), {-1}));
  const Tensor loss = part[0] + Reshape((shift - sums[0]) + (rest - sums[1]), labels.shape());
  const Tensor total = SumOverTensorRanks(Where(ignored, 0, Where(own, loss, 0)));
  return Marked(Apply(kJoinedCrossEntropy, {logits, local, total, Concat({shift, rest}, -1)}),
                std::nullopt);
}

Tensor DividedArgMax(const Tensor& x) {
  const ScopedValue no_casts(Context().autocast, nullptr);
  const Tensor own = Marked(x.Detach(), std::nullopt);
  // fp32 holds each index of a vocabulary exactly.
  const Tensor places =
      SideBySide(Cast(ArgMax(own) + static_cast<double>(FirstFeature(x)), DType::kF32));
  const Tensor best = Unsqueeze(ArgMax(SideBySide(Max(own, {-1}))), -1);
  return Cast(Reshape(Gather(places, -1, best), Rows(x.type())), DType::kI64);
}

}  // namespace lockstep
