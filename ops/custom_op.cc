#include "ops/custom_op.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "core/memory/accelerator.h"
#include "core/memory/buffer.h"
#include "ops/core/op.h"
#include "ops/core/runtime.h"
#include "ops/placement/sharded_call.h"

namespace lockstep {
namespace {

void CheckDType(DType dtype) {
  Require(!IsFloat(dtype) || dtype == DType::kF32, "its floats are f32; use Cast");
}

void RunOnHost(const CustomOp::Kernel& kernel, const Call& call) {
  const Device device = CurrentDevice();
  std::vector<Buffer> staged;
  const auto on_host = [&](std::span<const kernels::Array> arrays) {
    std::vector<HostArray> host;
    for (const kernels::Array& array : arrays) {
      void* data = device == Device::kCpu
                       ? array.data
                       : staged.emplace_back(array.size() * SizeOf(array.dtype)).data();
      host.push_back({data, array.dtype, array.extents});
    }
    return host;
  };
  const std::vector<HostArray> inputs = on_host(call.in);
  const std::vector<HostArray> outputs = on_host(call.out);
  if (device == Device::kCpu) return kernel(inputs, outputs);
  for (size_t i = 0; i < inputs.size(); ++i)
    CopyToHost(device, call.in[i].data, staged[i].size(), inputs[i].data);
  kernel(inputs, outputs);
  for (size_t i = 0; i < outputs.size(); ++i)
    CopyFromHost(device, outputs[i].data, staged[inputs.size() + i].size(), call.out[i].data);
}

// Nothing is known of what a user's kernel does along an axis. The gradient of a function that the
// forward pass could shard, or an optimizer's update, is taken to keep each rank's part apart.
Tensors PlaceCustomOp(ShardedCall& call) {
  if (Context().role == Role::kForward) call.Refuse("a custom op takes only replicated inputs");
  return PlaceElementwise(call);
}

}  // namespace

CustomOp::CustomOp(const std::string& name, TypeRule types, Kernel kernel) {
  Require(!name.empty() &&
              std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; }),
          "an op's name has only letters, digits and underscores, unlike '", name, "'");
  Require(types && kernel, "the op '", name, "' needs a type rule and a kernel");
  const std::string full = "custom." + name;
  Require(std::ranges::count(AllOps(), full, &OpDef::name) == 0, "two ops are named '", name, "'");
  const auto infer = [types = std::move(types)](const Operands& in, const Attrs&) {
    Types inputs;
    for (const TensorType* type : in.types) CheckDType(inputs.emplace_back(*type).dtype);
    Types outputs = types(inputs);
    Require(!outputs.empty(), "its type rule gives no output");
    for (const TensorType& type : outputs) CheckDType(type.dtype);
    return outputs;
  };
  op_ = &DefineOp({.name = full,
                   .inputs = OpDef::kVariadic,
                   .amp = AmpClass::kFull,
                   .infer = infer,
                   .placement = PlaceCustomOp,
                   .kernel = std::bind_front(RunOnHost, std::move(kernel))});
}

Tensors CustomOp::operator()(const Tensors& inputs) const { return ApplyAll(*op_, inputs); }

}  // namespace lockstep
