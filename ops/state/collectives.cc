#include "ops/state/collectives.h"

#include <algorithm>

#include "distributed/axes.h"
#include "distributed/buckets.h"
#include "distributed/shards.h"
#include "distributed/stream.h"
#include "ops/core/infer.h"
#include "ops/ops.h"
#include "ops/placement/sharded_call.h"
#include "ops/state/pieces.h"

namespace lockstep {
namespace {

using distributed::Axis;
using distributed::Group;
using distributed::OwnShard;
using distributed::Span;
using distributed::Stream;

Axis AxisOf(const Attrs& attrs) { return distributed::AxisNamed(attrs.String("over")); }

std::vector<Span> SpansOf(std::span<const kernels::Array> arrays) {
  std::vector<Span> spans;
  std::ranges::transform(arrays, std::back_inserter(spans), distributed::SpanOf);
  return spans;
}

Types CheckSummable(const Operands& in, const Attrs& attrs) {
  for (const TensorType* type : in.types) {
    Require(type->dtype == DType::kF32 || type->dtype == DType::kI64, "it sums f32 or i64");
  }
  attrs.String("name");
  return {};
}

Types NoOutputs(const Operands& /*in*/, const Attrs& /*attrs*/) { return {}; }

double BytesIn(std::span<const kernels::Array> arrays) {
  double bytes = 0;
  for (const Span& span : SpansOf(arrays)) bytes += static_cast<double>(span.bytes());
  return bytes;
}

double SentToSum(const Call& c) { return 2 * BytesForOthers(BytesIn(c.in), AxisOf(c.attrs)); }
double SentAsShards(const Call& c) {
  return BytesForOthers(BytesIn(c.out.empty() ? c.in : c.out), Axis::kSharding);
}

const OpDef& kAllReduce = DefineOp({
    .name = "all_reduce",
    .inputs = OpDef::kVariadic,
    .writes = Inputs(0),
    .infer =
        [](const Operands& in, const Attrs& attrs) {
          AxisOf(attrs);
          return CheckSummable(in, attrs);
        },
    .kernel =
        [](const Call& c) {
          distributed::AllReduce(AxisOf(c.attrs), SpansOf(c.in), c.attrs.String("name"));
        },
    .sends = SentToSum,
});

const OpDef& kReduceScatter = DefineOp({
    .name = "reduce_scatter",
    .inputs = OpDef::kVariadic,
    .writes = Inputs(0),
    .infer = CheckSummable,
    .kernel =
        [](const Call& c) { distributed::ReduceScatter(SpansOf(c.in), c.attrs.String("name")); },
    .sends = SentAsShards,
});

const OpDef& kAllGather = DefineOp({
    .name = "all_gather",
    .inputs = OpDef::kVariadic,
    .writes = Inputs(0),
    .infer = NoOutputs,
    .placement = PlaceLocally,
    .kernel =
        [](const Call& c) {
          std::vector<Span> shards = SpansOf(c.in);
          for (Span& shard : shards)
            shard = shard.Part(OwnShard(shard.count).start, OwnShard(shard.count).count);
          distributed::AllGather(shards, SpansOf(c.in), c.attrs.String("name"));
        },
    .sends = SentAsShards,
});

const OpDef& kGatherShards = DefineOp({
    .name = "gather_shards",
    .inputs = OpDef::kVariadic,
    .has_effects = true,
    .infer =
        [](const Operands& in, const Attrs& attrs) {
          const Shape& sizes = attrs.Dims("sizes");
          Require(sizes.size() == in.size(), "it needs a size for each shard");
          Types wholes;
          for (size_t i = 0; i < in.size(); ++i) {
            RequireType("on this mesh, the shard", in[i],
                        {in[i].dtype, {OwnShard(sizes[i].value()).count}});
            wholes.push_back({in[i].dtype, {sizes[i]}});
          }
          return wholes;
        },
    .kernel =
        [](const Call& c) {
          distributed::AllGather(SpansOf(c.in), SpansOf(c.out), c.attrs.String("name"));
        },
    .sends = SentAsShards,
});

const OpDef& kWait = DefineOp({
    .name = "wait",
    .inputs = OpDef::kVariadic,
    .has_effects = true,
    .infer = NoOutputs,
    .kernel =
        [](const Call& c) {
          for (const kernels::Array& array : c.in) Stream::WaitFor(array.data);
        },
});

const OpDef& kWaitAll = DefineOp({
    .name = "wait_all",
    .has_effects = true,
    .infer = NoOutputs,
    .kernel = [](const Call&) { Stream::Wait(); },
});

const OpDef& kSumOver = DefineOp({
    .name = "sum_over",
    .inputs = 1,
    .has_effects = true,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      CheckSummable(in, attrs);
      return {in[0]};
    },
    .kernel =
        [](const Call& c) {
          c.backend.cast(c.in[0], c.out[0]);
          distributed::AllReduce(AxisOf(c.attrs), SpansOf(c.out), c.attrs.String("name"));
          Stream::Wait();
        },
    .sends = SentToSum,
});

Attrs Over(Axis axis, const std::string& name) {
  return {{"over", std::string(distributed::AxisName(axis))}, {"name", name}};
}

void Start(const OpDef& op, const Tensors& tensors, Axis axis, const Attrs& attrs) {
  if (!tensors.empty() && Group(axis).size() > 1) ApplyAll(op, tensors, attrs);
}

}  // namespace

double BytesForOthers(double bytes, Axis axis) {
  return bytes * (Group(axis).size() - 1) / Group(axis).size();
}

void StartAllReduce(const Tensors& tensors, Axis axis, const std::string& name) {
  Start(kAllReduce, tensors, axis, Over(axis, name));
}

void StartReduceScatter(const Tensors& tensors, const std::string& name) {
  Start(kReduceScatter, tensors, Axis::kSharding, {{"name", name}});
}

void StartAllGather(const Tensors& tensors, const std::string& name) {
  Start(kAllGather, tensors, Axis::kSharding, {{"name", name}});
}

Tensors StartGather(const Tensors& shards, const std::vector<Shape>& shapes,
                    const std::string& name) {
  Shape sizes;
  for (const Shape& shape : shapes) sizes.push_back(NumElements(shape));
  Tensors wholes = ApplyAll(kGatherShards, shards, {{"sizes", sizes}, {"name", name}});
  for (size_t i = 0; i < wholes.size(); ++i) {
    if (shapes[i].size() != 1) wholes[i] = Reshape(wholes[i], shapes[i]);
  }
  return wholes;
}

void WaitFor(const Tensors& gathered) { ApplyAll(kWait, gathered); }

void WaitForAll() { ApplyAll(kWaitAll, {}); }

Tensor SumOver(Axis axis, const Tensor& x, const std::string& name) {
  return Group(axis).size() == 1 ? x : Apply(kSumOver, {x}, Over(axis, name));
}

Tensor OwnWindow(const Tensor& whole) {
  const distributed::Range own = OwnShard(NumElements(whole.shape()).value());
  return Window(whole, own.start, own.count);
}

}  // namespace lockstep
