#include "nn/tensor_parallel.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "absl/strings/str_join.h"
#include "core/error.h"
#include "ops/broadcast_weight.h"
#include "ops/storage.h"

namespace lockstep::nn {
namespace {

using distributed::Axis;
using distributed::Group;

void CheckHeads(const ShardingPlan& plan, int degree) {
  int64_t heads = 0;
  for (const Cut& cut : plan) heads = std::gcd(heads, cut.heads);
  if (heads % degree == 0) return;
  std::vector<int64_t> degrees;
  for (int64_t candidate = 1; candidate <= heads; ++candidate) {
    if (heads % candidate == 0) degrees.push_back(candidate);
  }
  Fail("a tensor degree of ", degree, " does not divide the model's attention heads; use one of ",
       absl::StrJoin(degrees, ", "));
}

Division DivisionFor(const Tensor& weight, const Cut& cut) {
  Require(cut.axis >= 0 && cut.axis < weight.rank(), "it has no axis ", cut.axis);
  const Extents extents = Evaluate(weight.shape());
  Require(cut.sections >= 1 && cut.heads >= 0 &&
              extents[cut.axis] % (cut.sections * std::max<int64_t>(1, cut.heads)) == 0,
          "its sections and heads do not divide ", extents[cut.axis]);
  const int64_t length = extents[cut.axis] / cut.sections;
  Require(length >= Group(Axis::kTensor).size(),
          "it has fewer features than there are tensor ranks");
  return {.whole = weight.shape(),
          .axis = cut.axis,
          .outer = NumElements(Extents(extents.begin(), extents.begin() + cut.axis)) * cut.sections,
          .length = length,
          .inner = NumElements(Extents(extents.begin() + cut.axis + 1, extents.end())),
          .unit = cut.heads == 0 ? 1 : length / cut.heads};
}

// The part is filled from the whole when it is first used, and the whole is then freed.
void Divide(const Tensor& weight, const Division& division) {
  TensorImpl& impl = weight.impl();
  const std::shared_ptr<Storage> whole = impl.storage;
  Dim& length = impl.type.shape[division.axis];
  length = length.value() / division.length * division.OwnRange().count;
  const auto fill = [whole, division, rank = Group(Axis::kTensor).rank(),
                     size = SizeOf(weight.dtype())](void* data) {
    // From the pool of state, so that later state takes its place and nothing stays resident idle.
    const Buffer host(NumElements(division.whole).value() * size, Device::kCpu,
                      Lifetime::kAcrossSteps);
    whole->Read(host.data());
    division.ForEachRun(rank, [&](int64_t from, int64_t to, int64_t count) {
      std::memcpy(static_cast<std::byte*>(data) + to * size, host.data() + from * size,
                  count * size);
    });
  };
  impl.storage = NewState(whole->name, whole->kind, impl.type, fill).impl().storage;
  impl.storage->placement = whole->placement;
  impl.storage->placement.division = division;
  if (!whole->placement.IsHeld()) impl.storage->Discard();
  impl.node = nullptr;
}

}  // namespace

void DivideWeights(const Tensors& weights, const ShardingPlan& plan) {
  if (Group(Axis::kTensor).size() == 1) return;
  CheckHeads(plan, Group(Axis::kTensor).size());
  std::vector<std::optional<Division>> divisions;
  for (const Tensor& weight : weights) {
    WithContext("dividing '" + weight.name() + "'", [&] {
      const Storage& storage = StorageOf(weight);
      Require(weight.impl().is_parameter && !storage.placement.division &&
                  storage.sharding_stage == kNotParallel,
              "it must be a module's parameter that no DivideWeights or DataParallel has taken");
      const auto cut = std::ranges::find_if(
          plan, [&](const Cut& c) { return ("." + weight.name()).ends_with("." + c.suffix); });
      divisions.push_back(cut == plan.end() ? std::nullopt
                                            : std::optional(DivisionFor(weight, *cut)));
    });
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    if (const std::optional<Division>& division = divisions[i]) {
      Divide(weights[i], *division);
    } else {
      BroadcastWeight(weights[i], Axis::kTensor);
    }
  }
}

}  // namespace lockstep::nn
