// The eager runtime: each op runs at once, and leaves a node on the tape.
#include "ops/runtime.h"

#include "ops/autodiff/graph.h"
#include "ops/step_state.h"
#include "ops/storage.h"

namespace lockstep {
namespace {

std::vector<kernels::Array> ArraysOf(const Tensors& tensors) {
  std::vector<kernels::Array> arrays;
  arrays.reserve(tensors.size());
  for (const Tensor& tensor : tensors) arrays.push_back(ArrayOf(tensor));
  return arrays;
}

class EagerRuntime final : public Runtime {
 public:
  EagerRuntime() { SetDefaultRuntime(this); }

  Tensors Execute(const OpDef& op, const Tensors& inputs, const Attrs& attrs,
                  Types types) override {
    for (const Tensor& input : inputs) {
      Require(!input.defined() || input.impl().storage,
              "an input was made while tracing, and has no values outside that trace");
    }
    CheckWrites(op, inputs);
    Tensors outputs;
    if (op.kernel == nullptr) {
      outputs.push_back(ViewOf(inputs[0], std::move(types[0])));
    } else {
      for (TensorType& type : types) outputs.push_back(NewTensor(std::move(type)));
      op.kernel({kernels::BackendFor(Device::kCpu), ArraysOf(inputs), ArraysOf(outputs), attrs});
    }
    RecordOp(op, inputs, attrs, outputs);
    return outputs;
  }

  RandomDraw Draw() override {
    StepState& step = StepForRandomOp();
    return {step.MicroBatchKey(), step.sites.Next()};
  }

  Accumulator& AccumulatorOf(const std::shared_ptr<Node>& leaf) override {
    return leaf->accumulator;
  }

  int64_t MicroBatches() const override { return CurrentStep() ? CurrentStep()->micro_batches : 1; }

  bool tracing() const override { return false; }
};

EagerRuntime runtime;

}  // namespace
}  // namespace lockstep
