#include "ops/math/encoded.h"

#include <algorithm>

#include "ops/core/infer.h"
#include "ops/core/runtime.h"
#include "ops/ops.h"
#include "ops/placement/leaves.h"
#include "ops/state/encoded_weight.h"

namespace lockstep {
namespace {

// "matrix" is the shape in which the values lie.
Attrs CodingAttrs(const Tensor& weight) {
  const EncodedForm& form = *FormOf(weight);
  return {{"encoding", std::string(kernels::TraitsOf(form.coding.encoding).name)},
          {"group", form.coding.group},
          {"matrix", form.transposed ? Shape{weight.dim(1), weight.dim(0)} : weight.shape()}};
}

kernels::Coding CodingOf(const Attrs& attrs) {
  return {EncodingNamed(attrs.String("encoding")), NumElements(attrs.Dims("matrix")).value(),
          attrs.Int("group")};
}

// Returns the matrix's shape.
const Shape& CheckStored(const TensorType& stored, const Attrs& attrs) {
  constexpr int64_t kMost = int64_t{1} << 48;
  const Shape& matrix = attrs.Dims("matrix");
  const kernels::Coding coding = CodingOf(attrs);
  Require(Evaluate(matrix).size() == 2 && coding.size < kMost && coding.group >= 1 &&
              coding.group < kMost,
          "it takes a matrix, in groups of at least one value");
  if (coding.is_quantized()) {
    RequireType("the stored weight", stored, {DType::kI64, {coding.Words()}});
  } else {
    RequireFloats("the stored weight", stored, matrix);
  }
  return matrix;
}

const OpDef& kDecode = DefineOp({
    .name = "decode",
    .inputs = 1,
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      const TensorType result{DTypeAttr(attrs), CheckStored(in[0], attrs)};
      RequireFloat(result);
      return {result};
    },
    .kernel = [](const Call& c) { c.backend.decode({c.in[0], CodingOf(c.attrs)}, c.out[0]); },
});

// `linear`, with the weight rounded to the input's dtype.
const OpDef& kEncodedLinear = DefineOp({
    .name = "encoded_linear",
    .inputs = 3,
    .optional = Inputs(2),
    .amp = AmpClass::kKeepWeights,
    .infer = [](const Operands& in, const Attrs& attrs) -> Types {
      const TensorType weight{in[0].dtype, CheckStored(in[1], attrs)};
      return FindOp("linear").infer({{in.types[0], &weight, in.types[2]}}, attrs);
    },
    .kernel =
        [](const Call& c) {
          c.backend.encoded_matmul(LinearSizes(c), c.in[0], {c.in[1], CodingOf(c.attrs)}, c.in[2],
                                   c.out[0]);
        },
    .flops = [](const Call& c) { return FindOp("linear").flops(c); },
});

Tensor Decoded(const Tensor& weight) {
  Attrs attrs = CodingAttrs(weight);
  attrs.Set("dtype", DTypeEntry(weight.dtype()).second);
  const Tensor matrix = Apply(kDecode, {Stored(weight)}, attrs);
  return FormOf(weight)->transposed ? Permute(matrix, {1, 0}) : matrix;
}

}  // namespace

kernels::WeightEncoding EncodingNamed(std::string_view name) {
  const auto* found = std::ranges::find(kernels::kEncodings, name, &kernels::EncodingTraits::name);
  Require(found != kernels::kEncodings.end(), "there is no encoding '", name, "'");
  return static_cast<kernels::WeightEncoding>(found - kernels::kEncodings.begin());
}

Tensors ApplyToEncoded(const OpDef& op, Tensors inputs, const Attrs& attrs) {
  if (op.on_encoded != nullptr) {
    // So that a misuse is told in the user's terms.
    const Operands in = OperandsOf(inputs);
    try {
      InferTypes(op, in, attrs);
    } catch (const Error& error) {
      FailInOp(op, in, Context().module, error);
    }
    if (const Tensor result = op.on_encoded(inputs, attrs); result.defined()) return {result};
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!NeedsDecoding(inputs[i])) continue;
    if (op.Writes(i)) RequireWritable(inputs[i]);
    inputs[i] = Decoded(inputs[i]);
  }
  return ApplyAll(op, inputs, attrs);
}

Tensor LinearOnEncoded(const Tensors& inputs, const Attrs& attrs) {
  const Tensor& weight = inputs[1];
  if (!NeedsDecoding(weight)) return {};
  Attrs all = CodingAttrs(weight);
  for (const auto& [name, value] : attrs.entries()) all.Set(name, value);
  all.Set("out_in", attrs.Flag("out_in") != FormOf(weight)->transposed);
  return Apply(kEncodedLinear, {inputs[0], Stored(weight), inputs[2]}, all);
}

Tensor EmbeddingOnEncoded(const Tensors& inputs, const Attrs& /*attrs*/) {
  const Tensor& table = inputs[0];
  if (FormOf(table)->coding.is_quantized()) return {};
  return Cast(Embedding(Stored(table), inputs[1]), table.dtype());
}

}  // namespace lockstep
