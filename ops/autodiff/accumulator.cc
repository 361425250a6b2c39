#include "ops/autodiff/accumulator.h"

#include <cmath>
#include <limits>

#include "ops/infer.h"
#include "ops/ops.h"
#include "ops/runtime.h"
#include "ops/storage.h"

namespace lockstep {
namespace {

TensorType StatusType() { return {DType::kI64, {int64_t{kernels::GradientSum::kStatusSize}}}; }

// Each contribution gets an equal share of the integers' range, so no order can overflow.
float LimitOf(const Attrs& attrs) {
  if (!attrs.Flag("exact")) return std::numeric_limits<float>::infinity();
  const double share =
      std::ldexp(1, 63 - kernels::kGridBits) / static_cast<double>(attrs.Int("terms"));
  return static_cast<float>(share);
}

const OpDef& kAccumulate = DefineOp({
    .name = "accumulate_gradient",
    .inputs = 4,
    .optional = Inputs(3),
    .writes = Inputs(0, 1),
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      CheckGradientSum(in, 0);
      RequireFloat(in[2]);
      if (in.has(3)) RequireType("the loss scale", in[3], {DType::kF32, {}});
      Require(NumElements(in[2].shape) == NumElements(in[0].shape), "the sizes differ");
      Require(attrs.Int("terms") >= 1, "there must be at least one term");
      const DType dtype = SumDType(attrs.Flag("exact"), attrs.Int("terms"));
      Require(in[0].dtype == dtype || in[0].dtype == DType::kI64, "the sum must be ", dtype);
      return {};
    },
    .kernel =
        [](const Call& c) {
          c.backend.accumulate_gradient(
              c.in[2], {LimitOf(c.attrs), c.attrs.Flag("exact"), c.in[3].as<float>()},
              {c.in[0], c.in[1]});
        },
});

const OpDef& kRead = DefineOp({
    .name = "read_gradient",
    .inputs = 2,
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      CheckGradientSum(in, 0);
      return {{DType::kF32, in[0].shape}};
    },
    .kernel = [](const Call& c) { c.backend.read_gradient({c.in[0], c.in[1]}, c.out[0]); },
});

const OpDef& kClear = DefineOp({
    .name = "clear_gradient",
    .inputs = 1,
    .writes = Inputs(0),
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireType("the status", in[0], StatusType());
      return {};
    },
    .kernel = [](const Call& c) { c.backend.fill(0, c.in[0]); },
});

}  // namespace

const OpDef& AccumulateOp() { return kAccumulate; }

void CheckGradientSum(const Operands& in, size_t first) {
  Require(in[first].dtype == DType::kF32 || in[first].dtype == DType::kI64,
          "a gradient sum must be f32 or i64");
  RequireType("the status", in[first + 1], StatusType());
}

void PrepareAccumulator(const std::shared_ptr<Node>& leaf, int64_t uses, GradientSum sum) {
  Runtime& runtime = CurrentRuntime();
  Accumulator& accumulator = runtime.AccumulatorOf(leaf);
  Require(accumulator.terms == 0 || !runtime.tracing(), "Backward reaches '", leaf->name,
          "' twice in one traced step; add the losses and call it once");
  const DType dtype = SumDType(sum == GradientSum::kExact,
                               std::max(uses * runtime.MicroBatches(), accumulator.terms + uses));
  if (accumulator.sum.defined() && accumulator.sum.dtype() == dtype) return;
  // There are earlier terms only if Backward runs more often than the StepScope said.
  const Tensor earlier = accumulator.terms > 0 ? accumulator.sum : Tensor();
  accumulator.sum = NewState(leaf->name + ".gradient", StateKind::kGradient,
                             {dtype, leaf->output_types[0].shape}, [](void*) {});
  if (!accumulator.status.defined()) {
    accumulator.status = NewState(leaf->name + ".status", StateKind::kGradient, StatusType());
  }
  if (earlier.defined()) {
    // On statuses of their own, so that a fault or an overflow waits for the optimizer.
    const Tensor values = Apply(kRead, {earlier, Tensor::FromInts(StatusType().shape, {1, 0, 0})});
    ApplyAll(kAccumulate, {accumulator.sum, Zeros(StatusType().shape, DType::kI64), values, {}},
             {{"terms", 1}, {"exact", sum == GradientSum::kExact}});
  }
}

void Accumulate(const std::shared_ptr<Node>& leaf, const Tensor& gradient, int64_t uses,
                GradientSum sum, const Tensor& loss_scale) {
  Runtime& runtime = CurrentRuntime();
  Accumulator& accumulator = runtime.AccumulatorOf(leaf);
  ApplyAll(kAccumulate, {accumulator.sum, accumulator.status, gradient, loss_scale},
           {{"terms", uses * runtime.MicroBatches()}, {"exact", sum == GradientSum::kExact}});
  ++accumulator.terms;
}

Accumulator* FilledAccumulator(const Tensor& leaf) {
  const TensorImpl& impl = leaf.impl();
  Require(!impl.computed, "only a leaf keeps its gradient; use Gradients for ", leaf.type());
  if (impl.node == nullptr) return nullptr;
  Accumulator& accumulator = CurrentRuntime().AccumulatorOf(impl.node);
  return accumulator.terms > 0 ? &accumulator : nullptr;
}

void ClearAccumulator(Accumulator& accumulator) {
  ApplyAll(kClear, {accumulator.status});
  accumulator.terms = 0;
}

Tensor Gradient(const Tensor& leaf) {
  const Accumulator* accumulator = FilledAccumulator(leaf);
  if (accumulator == nullptr) return {};
  return Apply(kRead, {accumulator->sum, accumulator->status});
}

void ClearGradient(const Tensor& leaf) {
  if (Accumulator* accumulator = FilledAccumulator(leaf)) ClearAccumulator(*accumulator);
}

}  // namespace lockstep
