#include "ops/math/linear_part.h"

#include "kernels/encoding.h"
#include "ops/core/infer.h"
#include "ops/state/encoded_weight.h"

namespace lockstep {
namespace {

// Returns the count of outputs.
int64_t CheckPart(const Operands& in, const Attrs& attrs) {
  RequireFloat(in[0]);
  RequireFloat(in[1]);
  Require(in[1].rank() == 2, "the weight must have two axes");
  return OutputsOf(attrs, in[1].shape[0].value()).count;
}

void MultiplyPart(const Call& c, bool transposed, const kernels::Array& bias) {
  const distributed::Range part = OutputsOf(c.attrs, c.in[1].extents[0]);
  const kernels::Array weight = PartOf(c.in[1], part);
  const kernels::MatMulSizes sizes{.m = c.in[0].rows(),
                                   .n = c.out[0].columns(),
                                   .k = c.in[0].columns(),
                                   .transpose_b = transposed};
  if (weight.dtype == c.in[0].dtype)
    return c.backend.matmul(sizes, c.in[0], weight, PartOf(bias, part), c.out[0]);
  c.backend.encoded_matmul(sizes, c.in[0], {weight, {.size = weight.size()}}, PartOf(bias, part),
                           c.out[0]);
}

double PartFlops(const Call& c) {
  return 2 * static_cast<double>(c.out[0].size() * c.in[0].columns());
}

const OpDef& kLinearPart = DefineOp({
    .name = "linear_part",
    .inputs = 3,
    .optional = Inputs(2),
    .packed_form = "packed_linear",
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      const int64_t count = CheckPart(in, attrs);
      Require(Width(in[0]) == Width(in[1]), "the input has ", Width(in[0]),
              " features and the weight takes ", Width(in[1]));
      if (in.has(2)) RequireFloats("the bias", in[2], {in[1].shape[0]});
      return {{in[0].dtype, Rows(in[0], {count})}};
    },
    .kernel = [](const Call& c) { MultiplyPart(c, /*transposed=*/true, c.in[2]); },
    .flops = PartFlops,
});

const OpDef& kLinearPartGrad = DefineOp({
    .name = "linear_part_grad",
    .inputs = 2,
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      Require(Width(in[0]) == CheckPart(in, attrs), "the gradient is not that of these outputs");
      return {{DType::kF32, Rows(in[0], {Width(in[1])})}};
    },
    .kernel = [](const Call& c) { MultiplyPart(c, /*transposed=*/false, {}); },
    .flops = PartFlops,
});

}  // namespace

distributed::Range OutputsOf(const Attrs& attrs, int64_t total) {
  if (attrs.Find("first") == nullptr) return {0, total};
  const distributed::Range part{attrs.Int("first"), attrs.Int("count")};
  Require(part.start >= 0 && part.count >= 0 && part.count <= total - part.start, "the ",
          part.count, " outputs from ", part.start, " on are not among its ", total);
  return part;
}

kernels::Array PartOf(const kernels::Array& array, distributed::Range part) {
  if (!array) return array;
  kernels::Array result = array;
  result.extents[0] = 1;
  result.data = array.as<std::byte>() + part.start * result.size() * SizeOf(array.dtype);
  result.extents[0] = part.count;
  return result;
}

Tensor LinearPart(const Tensor& x, const Tensor& weight, const Tensor& bias,
                  distributed::Range outputs) {
  return Apply(kLinearPart, {x, Stored(weight), bias},
               {{"first", outputs.start}, {"count", outputs.count}});
}

Tensor LinearPartGrad(const Tensor& dy, const Tensor& weight, distributed::Range outputs) {
  return Apply(kLinearPartGrad, {dy, Stored(weight)},
               {{"first", outputs.start}, {"count", outputs.count}});
}

}  // namespace lockstep
