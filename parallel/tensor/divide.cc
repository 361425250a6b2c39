#include "parallel/tensor/divide.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "ops/autodiff/graph.h"
#include "ops/state/parameter.h"
#include "parallel/tensor/quantized_part.h"

namespace lockstep {

using distributed::Axis;
using distributed::Group;

namespace {

// The weight as ops see it.
Shard ShardOfWeight(const Division& division) {
  return {.axis = division.axis,
          .units = division.length / division.unit,
          .unit = division.unit,
          .sections = division.whole[division.axis].value() / division.length};
}

}  // namespace

Division DivisionFor(const Tensor& weight, int axis, int64_t heads, int64_t sections) {
  Require(axis >= 0 && axis < weight.rank(), "it has no axis ", axis);
  const Extents extents = Evaluate(weight.shape());
  Require(
      sections >= 1 && heads >= 0 && extents[axis] % (sections * std::max<int64_t>(1, heads)) == 0,
      "its sections and heads do not divide ", extents[axis]);
  const int64_t length = extents[axis] / sections;
  Require(length >= Group(Axis::kTensor).size(),
          "it has fewer features than there are tensor ranks");
  return {.whole = weight.shape(),
          .axis = axis,
          .outer = NumElements(Extents(extents.begin(), extents.begin() + axis)) * sections,
          .length = length,
          .inner = NumElements(Extents(extents.begin() + axis + 1, extents.end())),
          .unit = heads == 0 ? 1 : length / heads};
}

void Divide(const Tensor& weight, const Division& division) {
  TensorImpl& impl = weight.impl();
  const std::shared_ptr<Storage> whole = impl.storage;
  Dim& length = impl.type.shape[division.axis];
  length = length.value() / division.length * division.OwnRange().count;
  const Parameter& before = *whole->parameter;
  const int rank = Group(Axis::kTensor).rank();
  const TensorType all =
      before.encoded ? before.encoded->stored : TensorType{weight.dtype(), division.whole};
  EncodedForm form{{all.dtype, impl.type.shape}, {.size = NumElements(impl.type.shape).value()}};
  std::optional<QuantizedPart> quantized;
  if (before.encoded && before.encoded->coding.is_quantized())
    form = quantized.emplace(*before.encoded, division, rank).form();
  const auto fill = [=, size = SizeOf(all.dtype)](void* data) {
    // From the pool of state, so that later state takes its place and nothing stays resident idle.
    const Buffer host(all.bytes(), Device::kCpu, Lifetime::kAcrossSteps);
    whole->Read(host.data());
    if (quantized) return quantized->Copy(host.data(), data);
    division.ForEachRun(rank, [&](int64_t from, int64_t to, int64_t count) {
      std::memcpy(static_cast<std::byte*>(data) + to * size, host.data() + from * size,
                  count * size);
    });
  };
  impl.storage = NewState(before.name, before.kind, form.stored, fill).impl().storage;
  Parameter& part = MutableParameterOf(weight);
  if (before.encoded) part.encoded = std::make_shared<EncodedForm>(form);
  part.placement = before.placement;
  part.placement.division = division;
  part.offload_space = before.offload_space;
  if (whole->offloaded()) Offload(weight);
  if (!before.has_values()) DropValues(weight, before.absent);
  impl.placements[Axis::kTensor] = ShardOfWeight(division);
  if (impl.node != nullptr) impl.node->outdated = true;
  impl.node = nullptr;
}

}  // namespace lockstep
