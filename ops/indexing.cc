// Ops that pick elements by index.
#include "ops/divided.h"
#include "ops/infer.h"
#include "ops/ops.h"

namespace lockstep {
namespace {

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
    .kernel =
        [](const Call& c) {
          const int axis = c.attrs.Axis(static_cast<int>(c.in[0].extents.size()));
          c.backend.gather(c.in[0], c.in[1], axis, c.out[0]);
        },
});

const OpDef& kEmbedding = DefineOp({
    .name = "embedding",
    .inputs = 2,
    .amp = AmpClass::kKeep,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      Require(in[0].rank() == 2, "the table must have two axes");
      Require(in[1].dtype == DType::kI64, "the ids must be i64");
      TensorType result{in[0].dtype, in[1].shape};
      result.shape.push_back(Width(in[0]));
      return {result};
    },
    .kernel = [](const Call& c) { c.backend.embedding(c.in[0], c.in[1], c.out[0]); },
});

}  // namespace

Tensor Gather(const Tensor& x, int axis, const Tensor& index) {
  RefuseDivided("gather", x);
  return Apply(kGather, {x, index}, {{"axis", axis}});
}

Tensor Embedding(const Tensor& table, const Tensor& ids) {
  return DivisionOf(table) ? DividedEmbedding(table, ids) : Apply(kEmbedding, {table, ids});
}

}  // namespace lockstep
