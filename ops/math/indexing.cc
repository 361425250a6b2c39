// Ops that pick elements by index.
#include "ops/core/infer.h"
#include "ops/math/encoded.h"
#include "ops/ops.h"
#include "ops/placement/vocab_parallel.h"

namespace lockstep {
namespace {

Tensors PlaceGather(ShardedCall& call) {
  if (call.shard().axis != call.attrs().Axis(call.input(0).rank())) return PlaceAlongOneAxis(call);
  if (call.lead() == 0) call.Refuse("an index may name any of them");
  call.Align(1, call.shard());
  return call.Run({call.shard()});
}

const OpDef& kGather = DefineOp({
    .name = "gather",
    .inputs = 2,
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      const int axis = attrs.Axis(in[0].rank());
      Shape shape = in[0].shape;
      if (axis < in[1].rank()) shape[axis] = in[1].shape[axis];
      RequireType("the index", in[1], {DType::kI64, shape});
      return {{in[0].dtype, shape}};
    },
    .placement = PlaceGather,
    .kernel =
        [](const Call& c) {
          const int axis = c.attrs.Axis(static_cast<int>(c.in[0].extents.size()));
          c.backend.gather(c.in[0], c.in[1], axis, c.out[0]);
        },
});

const OpDef& kEmbedding = DefineOp({
    .name = "embedding",
    .inputs = 2,
    .looks_up = IdLookup{.axis = 0, .may_be_ignored = false},
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      Require(in[0].rank() == 2, "the table must have two axes");
      Require(in[1].dtype == DType::kI64, "the ids must be i64");
      TensorType result{in[0].dtype, in[1].shape};
      result.shape.push_back(Width(in[0]));
      return {result};
    },
    .placement = PlaceEmbedding,
    .on_encoded = EmbeddingOnEncoded,
    .kernel = [](const Call& c) { c.backend.embedding(c.in[0], c.in[1], c.out[0]); },
});

}  // namespace

Tensor Gather(const Tensor& x, int axis, const Tensor& index) {
  return Apply(kGather, {x, index}, {{"axis", axis}});
}

Tensor Embedding(const Tensor& table, const Tensor& ids) { return Apply(kEmbedding, {table, ids}); }

}  // namespace lockstep
