#include "ops/sums/accumulator.h"

#include <algorithm>

#include "distributed/shards.h"
#include "ops/autodiff/rule.h"
#include "ops/autodiff/walk.h"
#include "ops/core/infer.h"
#include "ops/core/runtime.h"
#include "ops/ops.h"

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
  const int zero_stage = ParameterOf(accumulator.sum).zero_stage;
  const Tensor sum = HeldPart(accumulator.sum);
  const int64_t size = NumElements(sum.shape()).value();
  distributed::Range kept =
      zero_stage == 1 ? distributed::OwnShard(size) : distributed::Range{0, size};
  if (Group(zero_stage >= 1 ? Axis::kReplica : Axis::kData).rank() != 0) kept = {0, 0};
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

// The ZeRO stage that the leaf's gradient sum follows.
int ZeroStageOf(const Node& leaf) {
  const Reducer* reducer = leaf.parameter->gradient.reducer.get();
  return reducer ? reducer->zero_stage() : kNotParallel;
}

// How many terms the sum must have room for, if a walk sends it `uses` more.
int64_t MostTerms(const Node& leaf, const Accumulator& accumulator, int64_t uses) {
  if (CurrentRuntime().tracing()) {
    Require(accumulator.terms == 0, "Backward reaches '", leaf.name,
            "' twice in one traced step; add the losses and call it once");
  } else {
    Require(Group(Axis::kPipeline).size() == 1, "a pipeline needs a compiled function");
    // Eager ranks may take different branches, so none knows how many terms the others have.
    if (Group(Axis::kData).size() > 1) return INT64_MAX;
  }
  return std::max(uses * GlobalMicroBatches(), accumulator.terms + uses);
}

// Readies the leaf's accumulator for a walk that sends it `uses` gradients.
Accumulator& PrepareAccumulator(const std::shared_ptr<Node>& leaf, int64_t uses, GradientSum sum) {
  Accumulator& accumulator = CurrentRuntime().AccumulatorOf(leaf);
  const DType dtype = SumDType(sum == GradientSum::kExact, MostTerms(*leaf, accumulator, uses));
  if (accumulator.reduced) UndoReduction(accumulator);
  const int zero_stage = ZeroStageOf(*leaf);
  if (accumulator.sum.defined() && accumulator.sum.dtype() == dtype &&
      ParameterOf(accumulator.sum).zero_stage == zero_stage)
    return accumulator;
  // There are earlier terms only if Backward runs more often than the StepScope said.
  const Tensor earlier = accumulator.terms > 0 ? accumulator.sum : Tensor();
  accumulator.sum = NewState(leaf->name + ".gradient", StateKind::kGradient,
                             {dtype, leaf->output_types[0].shape});
  StorageOf(accumulator.sum).starts_as_zeros = false;
  MutableParameterOf(accumulator.sum).zero_stage = zero_stage;
  if (zero_stage >= 2) KeepOwnShard(accumulator.sum);
  if (!accumulator.status.defined()) {
    accumulator.status = NewState(leaf->name + ".status", StateKind::kGradient, StatusType());
  }
  if (earlier.defined()) {
    // On statuses of their own, so that a fault or an overflow waits for the optimizer.
    const Tensor values = Apply(kRead, {earlier, Tensor::FromInts(StatusType().shape, {1, 0, 0})});
    ApplyAll(AccumulateOp(Addend::kWhole),
             {accumulator.sum, Zeros(StatusType().shape, DType::kI64), values, {}},
             {{"terms", 1}, {"exact", sum == GradientSum::kExact}});
  }
  return accumulator;
}

// Adds one walk's gradients to their leaves' accumulators.
class SummingSink final : public GradientSink {
 public:
  SummingSink(GradientSum sum, Tensor divisor) : sum_(sum), divisor_(std::move(divisor)) {}

  void Begin(const std::vector<std::pair<std::shared_ptr<Node>, int64_t>>& uses) override {
    for (const auto& [leaf, count] : uses) {
      uses_[leaf.get()] = count;
      const std::shared_ptr<Reducer>& reducer = PrepareAccumulator(leaf, count, sum_).reducer;
      if (reducer && std::ranges::count(reducers_, reducer) == 0) reducers_.push_back(reducer);
    }
    for (const auto& reducer : reducers_) reducer->BeginWalk(uses_, sum_);
  }

  bool Add(const std::shared_ptr<Node>& leaf, const Addend& addend) override {
    // From ZeRO stage 2 on, a rank sends each gradient to the owners of the sum.
    if ((addend.form != Addend::kWhole || addend.part) && ZeroStageOf(*leaf) >= 2) return false;
    if (addend.form == Addend::kProduct && Context().token_runs)
      return Add(leaf, {Addend::kWhole, {WholeOf(addend)}, addend.part});
    Accumulator& accumulator = CurrentRuntime().AccumulatorOf(leaf);
    Tensors inputs = {accumulator.sum, accumulator.status, addend.operands[0], divisor_};
    inputs.insert(inputs.end(), addend.operands.begin() + 1, addend.operands.end());
    Attrs attrs = {{"terms", uses_.at(leaf.get()) * GlobalMicroBatches()},
                   {"exact", sum_ == GradientSum::kExact}};
    if (addend.part) {
      attrs.Set("first_row", addend.part->first_row);
      attrs.Set("is_last", addend.part->is_last);
    }
    if (addend.form == Addend::kRunProduct) attrs.Set("runs", addend.runs);
    // A pass finds these in a program.
    if (addend.form == Addend::kProduct && accumulator.terms == 0 && !CurrentRuntime().tracing() &&
        Group(Axis::kData).size() == 1)
      attrs.Set(kFreshSum, 1);
    accumulator.terms += EndsContribution(attrs);
    accumulator.stages.insert(Context().stage);
    if (addend.form == Addend::kLent) {
      addend.borrow(inputs, attrs);
    } else if (accumulator.reducer) {
      accumulator.reducer->Add(*leaf, AccumulateOp(addend.form), inputs, attrs);
    } else {
      ApplyAll(AccumulateOp(addend.form), inputs, attrs);
    }
    return true;
  }

  void End() override {
    for (const auto& reducer : reducers_) reducer->EndWalk();
  }

 private:
  const GradientSum sum_;
  const Tensor divisor_;
  std::map<const Node*, int64_t> uses_;
  std::vector<std::shared_ptr<Reducer>> reducers_;
};

}  // namespace

Accumulator& AccumulatorToReduce(const std::shared_ptr<Node>& leaf, GradientSum sum) {
  Accumulator& accumulator = leaf->parameter->gradient;
  if (accumulator.reduced) UndoReduction(accumulator);
  if (accumulator.terms == 0) {
    PrepareAccumulator(leaf, 1, sum);
    FillZeros(HeldPart(accumulator.sum), 0, NumElements(HeldPart(accumulator.sum).shape()).value());
  }
  return accumulator;
}

void ScaledBackward(const Tensor& loss, const Tensor& factor, const Tensor& divisor,
                    GradientSum sum) {
  SummingSink sink(sum, divisor);
  WalkBackward(loss, factor, sink);
}

void Backward(const Tensor& loss, GradientSum sum) { ScaledBackward(loss, {}, {}, sum); }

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
  Require(ParameterOf(accumulator->sum).zero_stage < 1 && Group(Axis::kPipeline).size() == 1,
          "the gradient of '", leaf.name(),
          "' is spread over the ranks; the optimizer's Step reports the norm");
  return WithPlacements(Apply(kRead, {accumulator->sum, accumulator->status}),
                        leaf.impl().placements);
}

void ClearGradient(const Tensor& leaf) {
  if (Accumulator* accumulator = FilledAccumulator(leaf)) ClearAccumulator(*accumulator);
}

}  // namespace lockstep
