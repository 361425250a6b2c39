// Losses, one value for each label.
#include "ops/core/infer.h"
#include "ops/ops.h"
#include "ops/placement/vocab_parallel.h"

namespace lockstep {
namespace {

static_assert(kIgnoreLabel == kernels::kIgnoredLabel);

// The second output is what the gradient needs of each row.
const OpDef& kCrossEntropy = DefineOp({
    .name = "cross_entropy",
    .inputs = 2,
    .looks_up = IdLookup{.axis = -1, .may_be_ignored = true},
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      RequireFloat(in[0]);
      RequireType("the labels", in[1], {DType::kI64, Rows(in[0])});
      return {{DType::kF32, in[1].shape}, {DType::kF32, Rows(in[0], {2})}};
    },
    .placement = PlaceCrossEntropy,
    .kernel = [](const Call& c) { c.backend.cross_entropy(c.in[0], c.in[1], c.out[0], c.out[1]); },
});

// [n] against [n, 1] would broadcast to [n, n] and train on nonsense.
void RequireSameShape(std::string_view loss, const Tensor& prediction, const Tensor& target) {
  Require(prediction.shape() == target.shape() || WholeShape(prediction) == WholeShape(target),
          loss, "(", prediction.type(), ", ", target.type(), "): the shapes differ");
}

}  // namespace

Tensor CrossEntropy(const Tensor& logits, const Tensor& labels) {
  return Apply(kCrossEntropy, {logits, labels});
}

Tensor SquaredError(const Tensor& prediction, const Tensor& target) {
  RequireSameShape("squared_error", prediction, target);
  const Tensor error = Cast(prediction, DType::kF32) - Cast(target, DType::kF32);
  return error * error;
}

Tensor BinaryCrossEntropyWithLogits(const Tensor& logits, const Tensor& target) {
  RequireSameShape("binary_cross_entropy", logits, target);
  const Tensor x = Cast(logits, DType::kF32);
  return Maximum(x, 0) - x * Cast(target, DType::kF32) + Log(1 + Exp(-Abs(x)));
}

}  // namespace lockstep
