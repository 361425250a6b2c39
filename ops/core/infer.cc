#include "ops/core/infer.h"

#include "ops/core/runtime.h"

namespace lockstep {

Shape BroadcastShapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return BroadcastShapes(b, a);
  Shape shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    Dim& dim = shape[a.size() - b.size() + i];
    if (dim == 1) dim = b[i];
    Require(b[i] == 1 || b[i] == dim, "the lengths ", dim, " and ", b[i], " do not broadcast");
  }
  return shape;
}

DType DTypeAttr(const Attrs& attrs, std::string_view name) {
  const std::optional<DType> dtype = ParseDType(attrs.String(name));
  if (!dtype) Fail("there is no dtype '", attrs.String(name), "'");
  return *dtype;
}

void CheckDropout(const Operands& in, size_t step_key, const Attrs& attrs) {
  const double rate = attrs.Float("rate");
  Require(rate >= 0 && rate <= 1, "the dropout rate must be from 0 to 1, not ", rate);
  if (rate == 0) return;
  Require(in.has(step_key), "dropout needs a step key");
  RequireType("the step key", in[step_key], {DType::kI64, {}});
  attrs.Int("site");
}

kernels::DropoutMask DropoutMaskOf(const kernels::Array& step_key, const Attrs& attrs,
                                   const kernels::Array& row_starts) {
  const auto rate = static_cast<float>(attrs.Float("rate"));
  return {rate,
          step_key.as<int64_t>(),
          rate == 0 ? 0 : attrs.Int("site"),
          attrs.Int("first"),
          {row_starts.as<int64_t>(), row_starts.size()}};
}

void CheckRowStarts(const TensorType& starts, const TensorType& tokens) {
  Require(starts.dtype == DType::kI64 && starts.rank() == 1 && MayBeAtMost(1, starts.shape[0]),
          "the rows' starts must be an i64 vector, and not empty");
  Require(tokens.rank() >= 3 && tokens.shape[0] == 1, "rows without padding are [1, tokens, ...]");
}

Tensor DrawDropout(double rate, Attrs& attrs) {
  attrs.Set("rate", rate);
  if (rate == 0) return {};
  const RandomDraw draw = CurrentRuntime().Draw();
  attrs.Set("site", draw.site);
  return draw.step_key;
}

}  // namespace lockstep
