#include "parallel/zero/gradient_buckets.h"

#include <algorithm>

#include "distributed/buckets.h"
#include "distributed/shards.h"
#include "ops/core/infer.h"
#include "ops/state/collectives.h"
#include "ops/sums/accumulate_ops.h"

namespace lockstep {
namespace {

using distributed::Axis;
using distributed::SpanOf;

constexpr int kGroup = 4;

const OpDef& kScatterGradients = DefineOp({
    .name = "scatter_gradients",
    .inputs = OpDef::kVariadic,
    .period = kGroup,
    .optional = Inputs(3),
    .writes = Inputs(0, 1),
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      Require(attrs.Dims("terms").size() * kGroup == in.size(),
              "it needs a count of terms for each gradient");
      for (size_t i = 0; i < in.size(); i += kGroup) {
        CheckGradientSum(in, i);
        RequireFloat(in[i + 2]);
        RequireType(
            "the sum", in[i],
            {in[i].dtype, {distributed::OwnShard(NumElements(in[i + 2].shape).value()).count}});
        if (in.has(i + 3)) RequireType("the loss scale", in[i + 3], {DType::kF32, {}});
      }
      return {};
    },
    .kernel =
        [](const Call& c) {
          std::vector<distributed::ScatteredGradient> gradients;
          for (size_t i = 0; i < c.in.size(); i += kGroup) {
            gradients.push_back(
                {SpanOf(c.in[i + 2]),
                 ContributionOf(c.attrs.Flag("exact"), c.attrs.Dims("terms")[i / kGroup].value(),
                                c.in[i + 3]),
                 SpanOf(c.in[i]), c.in[i + 1].as<int64_t>()});
          }
          distributed::ScatterGradients(gradients, c.attrs.String("name"));
        },
    .sends =
        [](const Call& c) {
          int64_t bytes = 0;
          for (size_t i = 0; i < c.in.size(); i += kGroup)
            bytes += c.in[i + 2].size() * SizeOf(c.in[i].dtype);
          return BytesForOthers(static_cast<double>(bytes), Axis::kSharding);
        },
});

}  // namespace

void SumBuckets::Add(const Tensor& sum, const Tensor& status, const std::string& name) {
  const distributed::TransferSizes sizes = distributed::SizesOfTransfers();
  const int64_t elements = NumElements(sum.shape()).value();
  statuses_.push_back(status);
  if (elements >= sizes.alone) return Send({sum}, name);
  if (sums_.empty()) name_ = name;
  sums_.push_back(sum);
  elements_ += elements;
  if (elements_ < sizes.bucket) return;
  Send(std::exchange(sums_, {}), name_);
  elements_ = 0;
}

void SumBuckets::Send(Tensors sums, const std::string& name) const {
  if (zero_stage_ == 1) {
    StartReduceScatter(sums, name);
    if (distributed::Group(Axis::kReplica).size() > 1)
      std::ranges::transform(sums, sums.begin(), OwnWindow);
  }
  StartAllReduce(sums, zero_stage_ == 0 ? Axis::kData : Axis::kReplica, name);
}

void SumBuckets::Finish() {
  Send(std::exchange(sums_, {}), name_);
  elements_ = 0;
  StartAllReduce(std::exchange(statuses_, {}), Axis::kData, "the gradients' statuses");
  WaitForAll();
}

void GradientBuckets::Add(const Tensors& inputs, const Attrs& attrs, const std::string& name) {
  if (inputs_.empty()) attrs_ = {{"exact", attrs.Int("exact")}, {"name", name}};
  inputs_.insert(inputs_.end(), inputs.begin(), inputs.end());
  terms_.emplace_back(attrs.Int("terms"));
  elements_ += NumElements(inputs[2].shape()).value();
  if (elements_ >= distributed::SizesOfTransfers().bucket) Send();
}

void GradientBuckets::Send() {
  if (inputs_.empty()) return;
  attrs_.Set("terms", std::exchange(terms_, {}));
  elements_ = 0;
  ApplyAll(kScatterGradients, std::exchange(inputs_, {}), attrs_);
}

}  // namespace lockstep
