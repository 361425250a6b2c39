// Elementwise arithmetic, comparisons and activations.
#include "ops/math/elementwise_defs.h"
#include "ops/ops.h"

namespace lockstep {
namespace {

using kernels::Binary;
using kernels::Unary;

const OpDef& kAbs = DefineUnary<Unary::kAbs>("abs");
const OpDef& kSign = DefineUnary<Unary::kSign>("sign");
const OpDef& kExp = DefineUnary<Unary::kExp>("exp", AmpClass::kFull);
const OpDef& kLog = DefineUnary<Unary::kLog>("log", AmpClass::kFull);
const OpDef& kSqrt = DefineUnary<Unary::kSqrt>("sqrt");
const OpDef& kSin = DefineUnary<Unary::kSin>("sin");
const OpDef& kCos = DefineUnary<Unary::kCos>("cos");
const OpDef& kTanh = DefineUnary<Unary::kTanh>("tanh");
const OpDef& kSigmoid = DefineUnary<Unary::kSigmoid>("sigmoid");
const OpDef& kRelu = DefineUnary<Unary::kRelu>("relu");
const OpDef& kGelu = DefineUnary<Unary::kGelu>("gelu");
const OpDef& kGeluTanh = DefineUnary<Unary::kGeluTanh>("gelu_tanh");
const OpDef& kSilu = DefineUnary<Unary::kSilu>("silu");

const OpDef& kAdd = DefineBinary<Binary::kAdd>("add");
const OpDef& kSubtract = DefineBinary<Binary::kSubtract>("subtract");
const OpDef& kMultiply = DefineBinary<Binary::kMultiply>("multiply");
const OpDef& kDivide = DefineBinary<Binary::kDivide>("divide");
const OpDef& kPower = DefineBinary<Binary::kPower>("power", AmpClass::kFull);
const OpDef& kMaximum = DefineBinary<Binary::kMaximum>("maximum");
const OpDef& kMinimum = DefineBinary<Binary::kMinimum>("minimum");
const OpDef& kEqual = DefineBinary<Binary::kEqual>("equal");
const OpDef& kLess = DefineBinary<Binary::kLess>("less");
const OpDef& kLessEqual = DefineBinary<Binary::kLessEqual>("less_equal");

const OpDef& kWhere = DefineOp({
    .name = "where",
    .inputs = 3,
    .infer = [](const Operands& in, const Attrs&) -> Types {
      Require(in[0].dtype == DType::kBool, "the condition must be bool");
      RequireSameDType(in[1], in[2]);
      return {
          {in[1].dtype, BroadcastShapes(in[0].shape, BroadcastShapes(in[1].shape, in[2].shape))}};
    },
    .placement = PlaceElementwise,
    .kernel = [](const Call& c) { c.backend.where(c.in[0], c.in[1], c.in[2], c.out[0]); },
});

Tensor Combine(const OpDef& op, const Operand& a, const Operand& b) {
  return Apply(op, {a.Beside(b, true), b.Beside(a, true)});
}

}  // namespace

Tensor Operand::Beside(const Operand& other, bool arithmetic) const {
  if (!number_) return tensor_;
  const bool wide =
      !other.tensor_.defined() || (arithmetic && IsScalarBeside({}, other.tensor_.type()));
  return Full({}, *number_, wide ? DType::kF32 : other.tensor_.dtype());
}

Tensor Abs(const Tensor& x) { return Apply(kAbs, {x}); }
Tensor Sign(const Tensor& x) { return Apply(kSign, {x}); }
Tensor Exp(const Tensor& x) { return Apply(kExp, {x}); }
Tensor Log(const Tensor& x) { return Apply(kLog, {x}); }
Tensor Sqrt(const Tensor& x) { return Apply(kSqrt, {x}); }
Tensor Sin(const Tensor& x) { return Apply(kSin, {x}); }
Tensor Cos(const Tensor& x) { return Apply(kCos, {x}); }
Tensor Tanh(const Tensor& x) { return Apply(kTanh, {x}); }
Tensor Sigmoid(const Tensor& x) { return Apply(kSigmoid, {x}); }
Tensor Relu(const Tensor& x) { return Apply(kRelu, {x}); }
Tensor Gelu(const Tensor& x) { return Apply(kGelu, {x}); }
Tensor GeluTanh(const Tensor& x) { return Apply(kGeluTanh, {x}); }
Tensor Silu(const Tensor& x) { return Apply(kSilu, {x}); }

Tensor operator+(const Operand& a, const Operand& b) { return Combine(kAdd, a, b); }
Tensor operator-(const Operand& a, const Operand& b) { return Combine(kSubtract, a, b); }
Tensor operator*(const Operand& a, const Operand& b) { return Combine(kMultiply, a, b); }
Tensor operator/(const Operand& a, const Operand& b) { return Combine(kDivide, a, b); }
Tensor Pow(const Operand& base, const Operand& exponent) { return Combine(kPower, base, exponent); }
Tensor Maximum(const Operand& a, const Operand& b) { return Combine(kMaximum, a, b); }
Tensor Minimum(const Operand& a, const Operand& b) { return Combine(kMinimum, a, b); }
Tensor Equal(const Operand& a, const Operand& b) { return Combine(kEqual, a, b); }
Tensor Less(const Operand& a, const Operand& b) { return Combine(kLess, a, b); }
Tensor LessEqual(const Operand& a, const Operand& b) { return Combine(kLessEqual, a, b); }
Tensor NotEqual(const Operand& a, const Operand& b) { return Equal(Equal(a, b), 0); }
Tensor operator-(const Tensor& x) { return x * -1; }

Tensor Where(const Tensor& condition, const Operand& a, const Operand& b) {
  return Apply(kWhere, {condition, a.Beside(b), b.Beside(a)});
}

}  // namespace lockstep
