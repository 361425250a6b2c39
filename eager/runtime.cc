// The eager runtime: each op runs at once, and leaves a node on the tape.
#include "ops/runtime.h"

#include "distributed/stream.h"
#include "eager/recompute.h"
#include "ops/autodiff/graph.h"
#include "ops/step_state.h"
#include "ops/storage.h"
#include "ops/weight_copy.h"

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
    const Storage& storage = StorageOf(inputs[i]);
    if (storage.is_split() && storage.source) inputs[i] = storage.source->Whole(inputs[i]);
  }
  return inputs;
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
    if (op.kernel == nullptr) {
      outputs.push_back(ViewOf(inputs[0], std::move(types[0])));
      outputs[0].impl().offset += ViewStart(attrs) * SizeOf(inputs[0].dtype());
    } else if (&op == &CastWeightOp()) {
      RefreshCopy(inputs[0]);
      outputs.push_back(StorageOf(inputs[0]).copy.Detach());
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
    return leaf->accumulator;
  }

  int64_t MicroBatches() const override { return CurrentStep() ? CurrentStep()->micro_batches : 1; }

  bool tracing() const override { return false; }
};

EagerRuntime runtime;

}  // namespace
}  // namespace lockstep::eager
