#include "ops/experts/expert_kernels.h"

#include <algorithm>

#include "core/threads.h"
#include "ops/core/infer.h"
#include "ops/math/encoded.h"
#include "ops/math/fused.h"

namespace lockstep {
namespace {

using kernels::Array;
using kernels::Binary;

kernels::Coding CodingOfExpert(DType stored, int64_t outputs, int64_t inputs, const Attrs& attrs) {
  if (IsFloat(stored)) return {.size = outputs * inputs};
  const kernels::WeightEncoding encoding = EncodingNamed(attrs.String("encoding"));
  const int64_t group = kernels::TraitsOf(encoding).group;
  return {encoding, outputs * inputs, group == 0 ? inputs : group};
}

}  // namespace

std::vector<int64_t> RowStarts(const Array& starts, int64_t rows) {
  std::vector<int64_t> values = OnHost<int64_t>(starts);
  Require(values.front() == 0 && values.back() == rows && std::ranges::is_sorted(values),
          "the experts' first rows must rise from 0 to ", rows);
  return values;
}

void ForEachExpert(std::span<const int64_t> starts,
                   absl::FunctionRef<void(int64_t, distributed::Range)> body) {
  const int64_t experts = std::ssize(starts) - 1;
  const auto one = [&](int64_t i) { body(i, {starts[i], starts[i + 1] - starts[i]}); };
  int64_t most = 0;
  for (int64_t i = 0; i < experts; ++i) most = std::max(most, starts[i + 1] - starts[i]);
  // If the threads can share out whole experts, each one's values stay in one core's cache.
  if (CurrentDevice() == Device::kCpu && 2 * most * ThreadCount() <= starts.back() - starts[0])
    return ParallelTasks(experts, one);
  for (int64_t i = 0; i < experts; ++i) one(i);
}

TensorType CheckExpertRows(const TensorType& rows, const TensorType& scales,
                           const TensorType& starts, const Attrs& attrs) {
  GateActivation(attrs);
  RequireFloat(rows);
  Require(rows.rank() == 2 && Width(rows).value() >= 1, "the rows must be [rows, width]");
  RequireType("the scales", scales, {DType::kF32, Rows(rows, {1})});
  Require(starts.dtype == DType::kI64 && starts.rank() == 1 && Width(starts).value() >= 2,
          "the experts' first rows must be i64 [experts + 1]");
  const int64_t width = attrs.Int("width");
  Require(width >= 1 && width <= INT32_MAX, "an expert cannot have the width ", width);
  return {rows.dtype, Rows(rows, {width})};
}

int64_t CheckExpertWeights(std::span<const TensorType* const> weights, const TensorType& rows,
                           const Attrs& attrs) {
  Require(!weights.empty() && weights.size() % kExpertWeights == 0 &&
              std::ranges::count(weights, nullptr) == 0,
          "it needs three weights for each expert");
  for (size_t i = 0; i < weights.size(); ++i) {
    int64_t outputs = attrs.Int("width");
    int64_t inputs = Width(rows).value();
    if (i % kExpertWeights == kExpertDown) std::swap(outputs, inputs);
    const kernels::Coding coding = CodingOfExpert(weights[i]->dtype, outputs, inputs, attrs);
    if (coding.is_quantized()) {
      RequireType("an expert's stored weight", *weights[i], {DType::kI64, {coding.Words()}});
    } else {
      RequireFloats("an expert's weight", *weights[i], {outputs, inputs});
    }
  }
  return std::ssize(weights) / kExpertWeights;
}

double ExpertFlopsOn(const Array& rows, const Attrs& attrs) {
  return 2 * static_cast<double>(kExpertWeights * rows.size() * attrs.Int("width"));
}

Array RowScratch::New(DType dtype, int64_t rows, int64_t columns) {
  const int64_t bytes = std::max<int64_t>(1, rows * columns) * SizeOf(dtype);
  return {buffers_.emplace_back(bytes, CurrentDevice()).data(), dtype, {rows, columns}};
}

ExpertKernels::ExpertKernels(const Call& c, std::span<const Array> weights)
    : backend_(c.backend), attrs_(c.attrs), weights_(weights) {}

Array ExpertKernels::NewHidden(const Array& x, RowScratch& scratch) const {
  return scratch.New(x.dtype, x.rows(), attrs_.Int("width"));
}

ExpertKernels::Wide ExpertKernels::NewWide(const Array& x, RowScratch& scratch) const {
  return {NewHidden(x, scratch), NewHidden(x, scratch)};
}

void ExpertKernels::Multiply(const Array& x, int64_t expert, ExpertWeight which, bool forward,
                             const Array& y) const {
  const Array& weight = weights_[expert * kExpertWeights + which];
  const kernels::MatMulSizes s{
      .m = x.rows(), .n = y.columns(), .k = x.columns(), .transpose_b = forward};
  if (weight.dtype == x.dtype) return backend_.matmul(s, x, weight, {}, y);
  const kernels::Coding coding =
      CodingOfExpert(weight.dtype, forward ? s.n : s.k, forward ? s.k : s.n, attrs_);
  backend_.encoded_matmul(s, x, {weight, coding}, {}, y);
}

void ExpertKernels::Widen(int64_t expert, const Array& x, const Wide& wide) const {
  if (x.rows() == 0) return;
  Multiply(x, expert, kExpertGate, /*forward=*/true, wide.gate);
  Multiply(x, expert, kExpertUp, /*forward=*/true, wide.up);
}

// The scale comes before the last product, so the backward pass does not need that one's result.
void ExpertKernels::Forward(int64_t expert, const Array& x, const Array& scales, Wide wide,
                            const Array& y) const {
  if (x.rows() == 0) return;
  RowScratch scratch;
  if (!wide.gate) wide = NewWide(x, scratch);
  Widen(expert, x, wide);
  const Array hidden = NewHidden(x, scratch);
  backend_.gated(GateActivation(attrs_), wide.gate, wide.up, hidden);
  backend_.binary(Binary::kMultiply, hidden, scales, hidden);
  Multiply(hidden, expert, kExpertDown, /*forward=*/true, y);
}

void ExpertKernels::Backward(int64_t expert, const Array& dy, const Array& scales, const Wide& wide,
                             const Gradients& grads) const {
  const int64_t rows = dy.rows();
  if (rows == 0) return;
  RowScratch scratch;
  const Array dhidden = NewHidden(dy, scratch);
  const Array terms = scratch.New(DType::kF32, rows, dhidden.columns());
  Multiply(dy, expert, kExpertDown, /*forward=*/false, dhidden);
  backend_.gated(GateActivation(attrs_), wide.gate, wide.up, grads.hidden);
  backend_.binary(Binary::kMultiply, dhidden, grads.hidden, terms);
  backend_.reduce(kernels::Reduction::kSum, terms, grads.scales.extents, grads.scales);
  backend_.binary(Binary::kMultiply, grads.hidden, scales, grads.hidden);
  backend_.binary(Binary::kMultiply, dhidden, scales, dhidden);
  backend_.gated_grad(GateActivation(attrs_), dhidden, wide.gate, wide.up, grads.wide.gate,
                      grads.wide.up);
  const Array by_gate = scratch.New(DType::kF32, rows, dy.columns());
  const Array by_up = scratch.New(DType::kF32, rows, dy.columns());
  Multiply(grads.wide.gate, expert, kExpertGate, /*forward=*/false, by_gate);
  Multiply(grads.wide.up, expert, kExpertUp, /*forward=*/false, by_up);
  backend_.binary(Binary::kAdd, by_gate, by_up, grads.x);
}

TensorType CheckRunFactors(const TensorType& a, const TensorType& b, const TensorType& run) {
  RequireFloat(a);
  Require(a.rank() == 2, "a factor must have two axes");
  RequireType("the second factor", b, {a.dtype, Rows(a, {Width(b)})});
  RequireType("the run", run, {DType::kI64, {2}});
  return {DType::kF32, {Width(a), Width(b)}};
}

distributed::Range RunOfRows(const Array& run, int64_t rows) {
  const std::vector<int64_t> ends = OnHost<int64_t>(run);
  Require(ends[0] >= 0 && ends[0] <= ends[1] && ends[1] <= rows, "the run is not among the rows");
  return {ends[0], ends[1] - ends[0]};
}

double RunProductFlops(const Array& a, const Array& b, const Attrs& attrs) {
  return 2 * static_cast<double>(a.size() * b.columns()) / static_cast<double>(attrs.Int("runs"));
}

}  // namespace lockstep
