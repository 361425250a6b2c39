// The eager runtime: each op runs at once, and leaves a node on the tape.
#include "ops/core/runtime.h"

#include "distributed/stream.h"
#include "eager/recompute.h"
#include "ops/autodiff/graph.h"
#include "ops/core/step_state.h"
#include "ops/state/pieces.h"
#include "ops/state/update_inputs.h"
#include "ops/state/weight_copy.h"
#include "parallel/zero/shards.h"

namespace lockstep::eager {
namespace {

std::vector<kernels::Array> ArraysOf(const Tensors& tensors) {
  std::vector<kernels::Array> arrays;
  arrays.reserve(tensors.size());
  for (const Tensor& tensor : tensors) arrays.push_back(ArrayOf(tensor));
  return arrays;
}

// With the whole of each weight that is split among ranks. The tape saves the split one.
Tensors Readable(const OpDef& op, Tensors inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined() || op.Writes(i)) continue;
    const Parameter& parameter = ParameterOf(inputs[i]);
    if (parameter.is_split() && parameter.source) inputs[i] = parameter.source->Whole(inputs[i]);
  }
  return inputs;
}

// What the cast, shard_updates and offload passes make of an update in a program.
void Update(const OpDef& op, Tensors inputs, const Attrs& attrs) {
  const Tensor weight = inputs[kWeight];
  if (HasFreshCopy(weight)) inputs[kWeightCopy] = ParameterOf(weight).copy;
  inputs = ShardedInputs(op, std::move(inputs));
  uint32_t offloaded = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].defined() && IsOffloaded(inputs[i])) offloaded |= Inputs(i);
  }
  if (offloaded != 0) {
    ApplyInPieces(op, inputs, attrs, offloaded);
  } else {
    ApplyAll(op, inputs, attrs);
  }
  if (inputs[kWeightCopy].defined()) MarkCopyFresh(weight);
}

class EagerRuntime final : public Runtime {
 public:
  EagerRuntime() { SetDefaultRuntime(this); }

  Tensors Execute(const OpDef& op, const Tensors& inputs, const Attrs& attrs,
                  Types types) override {
    for (const Tensor& input : inputs) {
      Require(!input.defined() || input.impl().storage,
              "an input was made while tracing, and has no values outside that trace");
      RequireOn(CurrentDevice(), input);
    }
    CheckWrites(op, inputs);
    Tensors outputs;
    if (op.IsView()) {
      outputs.push_back(ViewOf(inputs[0], std::move(types[0])));
      outputs[0].impl().offset += ViewStart(attrs) * SizeOf(inputs[0].dtype());
    } else if (&op == &CastWeightOp()) {
      RefreshCopy(inputs[0]);
      outputs.push_back(ParameterOf(inputs[0]).copy.Detach());
    } else {
      for (TensorType& type : types) outputs.push_back(NewTensor(std::move(type)));
      const Tensors readable = Readable(op, inputs);
      RunKernel(
          op, {kernels::BackendFor(CurrentDevice()), ArraysOf(readable), ArraysOf(outputs), attrs},
          Context().module);
      distributed::Stream::Poll();
      RecordRecipe(op, inputs, attrs, outputs);
    }
    RecordOp(op, inputs, attrs, outputs);
    return outputs;
  }

  RandomDraw Draw() override {
    StepState& step = StepForRandomOp();
    return {step.MicroBatchKey(), step.sites.Next()};
  }

  Tensors Recompute(const BlockFunction& block, const Tensors& inputs) override {
    return RunRecomputed(block, inputs);
  }

  std::function<Tensor()> Defer(const Tensor& tensor) override { return RecipeFor(tensor); }

  Accumulator& AccumulatorOf(const std::shared_ptr<Node>& leaf) override {
    return leaf->parameter->gradient;
  }

  int64_t MicroBatches() const override { return CurrentStep() ? CurrentStep()->micro_batches : 1; }

  Tensors ApplyToState(const OpDef& op, const Tensors& inputs, const Attrs& attrs) override {
    if (!IsUpdate(op)) return ApplyAll(op, ShardedInputs(op, inputs), attrs);
    Update(op, inputs, attrs);
    return {};
  }

  void EndUpdates(const Tensors& weights) override { ShareUpdates(weights); }

  bool tracing() const override { return false; }
};

EagerRuntime runtime;

}  // namespace
}  // namespace lockstep::eager
