// Unary and broadcasting binary arithmetic, and casts.
#include <cmath>
#include <functional>

#include "core/math/portable_math.h"
#include "kernels/cpu/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/elementwise.cc"
#include "hwy/foreach_target.h"
// Compiled once for each target.
#include "hwy/contrib/math/math-inl.h"
#include "kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::kernels::cpu::HWY_NAMESPACE {
namespace {

template <typename F>
void Map(const Array& x, const Array& y, const F& f) {
  ParallelRuns(x.size(), [&](int64_t offset, int64_t n) HWY_ATTR {
    float scratch[kRun];
    const float* in = Read(x, offset, n, scratch);
    float* out = Target(y, offset, scratch);
    ForBlocks(n, [&](auto block) HWY_ATTR { block.Store(f(block.Load(in)), out); });
    Write(out, n, y, offset);
  });
}

// For functions that no hot path uses: in fp64, a lane at a time.
V EachLane(V a, V b, double (*f)(float, float)) {
  float as[kLanes];
  float bs[kLanes];
  hn::StoreU(a, kD, as);
  hn::StoreU(b, kD, bs);
  for (int i = 0; i < kLanes; ++i) as[i] = static_cast<float>(f(as[i], bs[i]));
  return hn::LoadU(kD, as);
}

HWY_INLINE V KeepNan(V x, V y) { return hn::IfThenElse(hn::IsNaN(x), x, y); }

HWY_INLINE V Log(V x) {
  V y = hn::IfThenElse(x == Splat(INFINITY), x, hn::Log(kD, x));
  y = hn::IfThenElse(x == Splat(0), Splat(-INFINITY), y);
  return hn::IfThenElse(x >= Splat(0), y, Splat(NAN));
}

void UnaryKernel(Unary kind, const Array& in, const Array& out) {
  const auto map = [&](const auto& f) HWY_ATTR { Map(in, out, f); };
  switch (kind) {
    case Unary::kAbs:
      return map([](V x) HWY_ATTR { return hn::Abs(x); });
    case Unary::kSign:
      return map([](V x) HWY_ATTR {
        return KeepNan(x, hn::IfThenZeroElse(x == Splat(0), hn::CopySign(Splat(1), x)));
      });
    case Unary::kExp:
      return map([](V x) HWY_ATTR { return KeepNan(x, hn::Exp(kD, hn::Min(x, Splat(100)))); });
    case Unary::kLog:
      return map([](V x) HWY_ATTR { return Log(x); });
    case Unary::kSqrt:
      return map([](V x) HWY_ATTR { return hn::Sqrt(x); });
    case Unary::kSin:
      return map([](V x) HWY_ATTR {
        return EachLane(x, x, [](float a, float) { return portable::Sin(a); });
      });
    case Unary::kCos:
      return map([](V x) HWY_ATTR {
        return EachLane(x, x, [](float a, float) { return portable::Cos(a); });
      });
    case Unary::kTanh:
      return map([](V x) HWY_ATTR { return KeepNan(x, hn::Tanh(kD, x)); });
    case Unary::kSigmoid:
      return map([](V x) HWY_ATTR { return Sigmoid(x); });
    case Unary::kRelu:
      return map([](V x) HWY_ATTR { return Relu::Value(x); });
    case Unary::kGelu:
      return map([](V x) HWY_ATTR { return Gelu::Value(x); });
    case Unary::kGeluTanh:
      return map([](V x) HWY_ATTR { return GeluTanh::Value(x); });
    case Unary::kSilu:
      return map([](V x) HWY_ATTR { return Silu::Value(x); });
  }
}

StridedLoop<3> BroadcastLoop(const Array& a, const Array& b, const Array& y) {
  return {y.extents,
          {BroadcastLayout(a.extents, y.extents), BroadcastLayout(b.extents, y.extents),
           DenseLayout(y.extents)}};
}

// A run whose step is 1, or 0 where it is broadcast.
const float* ReadRun(const Array& x, int64_t offset, int64_t step, int64_t n, float* scratch) {
  if (step != 0) return Read(x, offset, n, scratch);
  const V value = Splat(*Read(x, offset, 1, scratch));
  ForBlocks(n, [&](auto block) HWY_ATTR { block.Store(value, scratch); });
  return scratch;
}

// Calls body(a_run, b_run, n, y_offset).
template <typename Body>
void ForFloatRuns(const Array& a, const Array& b, const Array& y, const Body& body) {
  const StridedLoop<3> loop = BroadcastLoop(a, b, y);
  loop.ForEachRun([&](const auto& at, int64_t n) HWY_ATTR {
    float scratch[2][kRun];
    body(ReadRun(a, at[0], loop.step(0), n, scratch[0]),
         ReadRun(b, at[1], loop.step(1), n, scratch[1]), n, at[2]);
  });
}

template <typename F>
void Zip(const Array& a, const Array& b, const Array& y, const F& f) {
  ForFloatRuns(a, b, y, [&](const float* as, const float* bs, int64_t n, int64_t at) HWY_ATTR {
    float scratch[kRun];
    float* out = Target(y, at, scratch);
    ForBlocks(n, [&](auto block) HWY_ATTR { block.Store(f(block.Load(as), block.Load(bs)), out); });
    Write(out, n, y, at);
  });
}

template <typename In, typename Out, typename F>
void ZipScalars(const Array& a, const Array& b, const Array& y, const F& f) {
  const StridedLoop<3> loop = BroadcastLoop(a, b, y);
  loop.ForEachRun([&](const auto& at, int64_t n) {
    for (int64_t i = 0; i < n; ++i) {
      y.as<Out>()[at[2] + i] =
          f(a.as<In>()[at[0] + i * loop.step(0)], b.as<In>()[at[1] + i * loop.step(1)]);
    }
  });
}

template <typename F>
void Compare(const Array& a, const Array& b, const Array& y, const F& f) {
  if (a.dtype == DType::kI64) return ZipScalars<int64_t, uint8_t>(a, b, y, f);
  if (a.dtype == DType::kBool) return ZipScalars<uint8_t, uint8_t>(a, b, y, f);
  ForFloatRuns(a, b, y, [&](const float* as, const float* bs, int64_t n, int64_t at) {
    for (int64_t i = 0; i < n; ++i) y.as<uint8_t>()[at + i] = f(as[i], bs[i]);
  });
}

void BinaryKernel(Binary kind, const Array& a, const Array& b, const Array& out) {
  const auto zip = [&](const auto& f) HWY_ATTR { Zip(a, b, out, f); };
  // Unsigned, so that an overflow wraps.
  const auto wrapping = [&](const auto& f) { ZipScalars<uint64_t, uint64_t>(a, b, out, f); };
  const bool integers = a.dtype == DType::kI64;
  switch (kind) {
    case Binary::kAdd:
      return integers ? wrapping(std::plus()) : zip([](V x, V y) HWY_ATTR { return x + y; });
    case Binary::kSubtract:
      return integers ? wrapping(std::minus()) : zip([](V x, V y) HWY_ATTR { return x - y; });
    case Binary::kMultiply:
      return integers ? wrapping(std::multiplies()) : zip([](V x, V y) HWY_ATTR { return x * y; });
    case Binary::kMaximum:
      if (integers) return ZipScalars<int64_t, int64_t>(a, b, out, std::ranges::max);
      return zip([](V x, V y) HWY_ATTR { return KeepNan(x, hn::IfThenElse(x > y, x, y)); });
    case Binary::kMinimum:
      if (integers) return ZipScalars<int64_t, int64_t>(a, b, out, std::ranges::min);
      return zip([](V x, V y) HWY_ATTR { return KeepNan(x, hn::IfThenElse(x < y, x, y)); });
    case Binary::kDivide:
      return zip([](V x, V y) HWY_ATTR { return x / y; });
    case Binary::kPower:
      return zip([](V x, V y) HWY_ATTR {
        return EachLane(x, y, [](float a, float b) { return portable::Pow(a, b); });
      });
    case Binary::kReluGrad:
      return zip([](V dy, V x) HWY_ATTR { return Relu::Grad(dy, x); });
    case Binary::kGeluGrad:
      return zip([](V dy, V x) HWY_ATTR { return Gelu::Grad(dy, x); });
    case Binary::kGeluTanhGrad:
      return zip([](V dy, V x) HWY_ATTR { return GeluTanh::Grad(dy, x); });
    case Binary::kSiluGrad:
      return zip([](V dy, V x) HWY_ATTR { return Silu::Grad(dy, x); });
    case Binary::kEqual:
      return Compare(a, b, out, std::equal_to());
    case Binary::kLess:
      return Compare(a, b, out, std::less());
    case Binary::kLessEqual:
      return Compare(a, b, out, std::less_equal());
  }
}

// Truncates toward zero. What does not fit gives the nearest end of the range, and NaN zero.
int64_t ToInteger(double value) {
  if (std::abs(value) < 0x1p63) return static_cast<int64_t>(value);
  return std::isnan(value) ? 0 : (value > 0 ? INT64_MAX : INT64_MIN);
}

// Stores n values, of which value(i) gives each, in an array of any dtype.
template <typename Value>
void WriteValues(int64_t n, const Array& y, int64_t offset, const Value& value) {
  if (y.dtype == DType::kBool) {
    for (int64_t i = 0; i < n; ++i) y.as<uint8_t>()[offset + i] = value(i) != 0;
  } else if (y.dtype != DType::kI64) {
    float scratch[kRun];
    float* out = Target(y, offset, scratch);
    for (int64_t i = 0; i < n; ++i) out[i] = static_cast<float>(value(i));
    Write(out, n, y, offset);
  } else if constexpr (std::is_integral_v<decltype(value(0))>) {
    for (int64_t i = 0; i < n; ++i) y.as<int64_t>()[offset + i] = value(i);
  } else {
    for (int64_t i = 0; i < n; ++i) y.as<int64_t>()[offset + i] = ToInteger(value(i));
  }
}

void Cast(const Array& x, const Array& y) {
  ParallelRuns(x.size(), [&](int64_t offset, int64_t n) HWY_ATTR {
    const auto convert = [&](const auto* in) {
      WriteValues(n, y, offset, [&](int64_t i) { return in[i]; });
    };
    if (x.dtype == DType::kI64) return convert(x.as<int64_t>() + offset);
    if (x.dtype == DType::kBool) return convert(x.as<uint8_t>() + offset);
    float scratch[kRun];
    const float* in = Read(x, offset, n, Target(y, offset, scratch));
    IsFloat(y.dtype) ? Write(in, n, y, offset) : convert(in);
  });
}

void Fill(double value, const Array& y) {
  ParallelRuns(y.size(), [&](int64_t offset, int64_t n) {
    if (value == 0 && !std::signbit(value)) {
      std::memset(y.as<std::byte>() + offset * SizeOf(y.dtype), 0, n * SizeOf(y.dtype));
    } else {
      WriteValues(n, y, offset, [&](int64_t) { return value; });
    }
  });
}

void Install(Backend& backend) {
  backend.unary = UnaryKernel;
  backend.binary = BinaryKernel;
  backend.cast = Cast;
  backend.fill = Fill;
}

}  // namespace
}  // namespace lockstep::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::kernels::cpu {
HWY_EXPORT(Install);
void InstallElementwise(Backend& backend) { HWY_DYNAMIC_DISPATCH(Install)(backend); }
}  // namespace lockstep::kernels::cpu
#endif
