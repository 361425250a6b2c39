#include "ops/autodiff/accumulator.h"

#include "distributed/shards.h"
#include "ops/autodiff/reduction.h"
#include "ops/infer.h"
#include "ops/ops.h"
#include "ops/runtime.h"
#include "ops/storage.h"

namespace lockstep {
namespace {

using distributed::Axis;
using distributed::Group;

int64_t GlobalMicroBatches() { return CurrentRuntime().MicroBatches() * Group(Axis::kData).size(); }

void FillZeros(const Tensor& sum, int64_t start, int64_t end) {
  kernels::BackendFor(sum.device())
      .fill(0, {DataOf(sum) + start * SizeOf(sum.dtype()), sum.dtype(), {end - start}});
}

// Leaves each element's total on one rank, so that a second reduction counts it once.
void UndoReduction(Accumulator& accumulator) {
  const int stage = StorageOf(accumulator.sum).sharding_stage;
  const Tensor sum = HeldPart(accumulator.sum);
  const int64_t size = NumElements(sum.shape()).value();
  distributed::Range kept = stage == 1 ? distributed::OwnShard(size) : distributed::Range{0, size};
  if (Group(stage >= 1 ? Axis::kReplica : Axis::kData).rank() != 0) kept = {0, 0};
  FillZeros(sum, 0, kept.start);
  FillZeros(sum, kept.end(), size);
  accumulator.reduced = false;
}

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

void PrepareAccumulator(const std::shared_ptr<Node>& leaf, int64_t uses, GradientSum sum) {
  Runtime& runtime = CurrentRuntime();
  Accumulator& accumulator = runtime.AccumulatorOf(leaf);
  Require(accumulator.terms == 0 || !runtime.tracing(), "Backward reaches '", leaf->name,
          "' twice in one traced step; add the losses and call it once");
  Require(runtime.tracing() || Group(Axis::kPipeline).size() == 1,
          "a pipeline needs a compiled function");
  if (accumulator.reduced) UndoReduction(accumulator);
  // Eager ranks may take different branches, so none knows how many terms the others have.
  const bool unknown = !runtime.tracing() && Group(Axis::kData).size() > 1;
  const DType dtype = SumDType(
      sum == GradientSum::kExact,
      unknown ? INT64_MAX : std::max(uses * GlobalMicroBatches(), accumulator.terms + uses));
  const int stage = leaf->reducer ? leaf->reducer->stage() : kNotParallel;
  if (accumulator.sum.defined() && accumulator.sum.dtype() == dtype &&
      StorageOf(accumulator.sum).sharding_stage == stage)
    return;
  // There are earlier terms only if Backward runs more often than the StepScope said.
  const Tensor earlier = accumulator.terms > 0 ? accumulator.sum : Tensor();
  accumulator.sum = NewState(leaf->name + ".gradient", StateKind::kGradient,
                             {dtype, leaf->output_types[0].shape});
  StorageOf(accumulator.sum).starts_as_zeros = false;
  StorageOf(accumulator.sum).sharding_stage = stage;
  if (stage >= 2) StorageOf(accumulator.sum).Split(dtype);
  if (!accumulator.status.defined()) {
    accumulator.status = NewState(leaf->name + ".status", StateKind::kGradient, StatusType());
  }
  if (earlier.defined()) {
    // On statuses of their own, so that a fault or an overflow waits for the optimizer.
    const Tensor values = Apply(kRead, {earlier, Tensor::FromInts(StatusType().shape, {1, 0, 0})});
    ApplyAll(AccumulateOp(), {accumulator.sum, Zeros(StatusType().shape, DType::kI64), values, {}},
             {{"terms", 1}, {"exact", sum == GradientSum::kExact}});
  }
}

Accumulator& AccumulatorToReduce(const std::shared_ptr<Node>& leaf, GradientSum sum) {
  Accumulator& accumulator = leaf->accumulator;
  if (accumulator.reduced) UndoReduction(accumulator);
  if (accumulator.terms == 0) {
    PrepareAccumulator(leaf, 1, sum);
    FillZeros(HeldPart(accumulator.sum), 0, NumElements(HeldPart(accumulator.sum).shape()).value());
  }
  return accumulator;
}

void Accumulate(const std::shared_ptr<Node>& leaf, const Addend& addend, int64_t uses,
                GradientSum sum, const Tensor& loss_scale) {
  Runtime& runtime = CurrentRuntime();
  Accumulator& accumulator = runtime.AccumulatorOf(leaf);
  Tensors inputs = {accumulator.sum, accumulator.status, addend.operands[0], loss_scale};
  inputs.insert(inputs.end(), addend.operands.begin() + 1, addend.operands.end());
  const Attrs attrs = {{"terms", uses * GlobalMicroBatches()},
                       {"exact", sum == GradientSum::kExact}};
  ++accumulator.terms;
  if (runtime.tracing()) accumulator.stages.push_back(Context().stage);
  if (leaf->reducer && !runtime.tracing())
    return leaf->reducer->Add(*leaf, addend.op, inputs, attrs);
  ApplyAll(addend.op, inputs, attrs);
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
  accumulator.reduced = false;
}

Tensor Gradient(const Tensor& leaf) {
  const Accumulator* accumulator = FilledAccumulator(leaf);
  if (accumulator == nullptr) return {};
  Require(StorageOf(accumulator->sum).sharding_stage < 1 && Group(Axis::kPipeline).size() == 1,
          "the gradient of '", leaf.name(),
          "' is spread over the ranks; the optimizer's Step reports the norm");
  return Apply(kRead, {accumulator->sum, accumulator->status});
}

void ClearGradient(const Tensor& leaf) {
  if (Accumulator* accumulator = FilledAccumulator(leaf)) ClearAccumulator(*accumulator);
}

}  // namespace lockstep
