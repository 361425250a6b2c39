// Arithmetic, gates, rotary positions, casts and dropout: kernels in which each output has
// one thread.
#include <cmath>

#include "kernels/cuda/arrays.cuh"
#include "kernels/cuda/dropout.cuh"

namespace lockstep::kernels::cuda {
namespace {

// GELU's tanh form is x * sigmoid(x * (kGeluLinear + kGeluCubic * x^2)).
constexpr float kGeluLinear = 1.5957691216F;
constexpr float kGeluCubic = 0.0713548163F;

__device__ float Sigmoid(float x) {
  const float e = expf(-fabsf(x));
  return (x < 0 ? e : 1) / (1 + e);
}

__device__ float GeluGate(float x) { return Sigmoid(x * fmaf(x * x, kGeluCubic, kGeluLinear)); }
__device__ float NormalShare(float x) { return 0.5F * erfcf(-0.70710678F * x); }

// For functions that no hot path uses. Inlined, they would cost every case its registers.
__device__ __noinline__ float Rare(Unary kind, float x) {
  if (kind == Unary::kSin) return sinf(x);
  if (kind == Unary::kCos) return cosf(x);
  return kind == Unary::kLog ? logf(x) : sqrtf(x);
}

__device__ __noinline__ float Power(float a, float b) { return powf(a, b); }

__device__ Pack Apply(Unary kind, const Pack& in) {
  const auto map = [&](const auto& f) { return MakePack([&](int i) { return f(in[i]); }); };
  switch (kind) {
    case Unary::kAbs:
      return map([](float x) { return fabsf(x); });
    case Unary::kSign:
      return map([](float x) { return x > 0 ? 1 : (x < 0 ? -1 : x + 0); });
    case Unary::kExp:
      return map([](float x) { return expf(x); });
    case Unary::kTanh:
      return map([](float x) { return tanhf(x); });
    case Unary::kSigmoid:
      return map([](float x) { return Sigmoid(x); });
    case Unary::kRelu:
      return map([](float x) { return x <= 0 ? 0 : x; });
    case Unary::kGelu:
      return map([](float x) { return x * NormalShare(x); });
    case Unary::kGeluTanh:
      return map([](float x) { return x * GeluGate(x); });
    case Unary::kSilu:
      return map([](float x) { return x * Sigmoid(x); });
    case Unary::kLog:
    case Unary::kSqrt:
    case Unary::kSin:
    case Unary::kCos:
      break;
  }
  return map([&](float x) { return Rare(kind, x); });
}

void UnaryKernel(Unary kind, const Array& in, const Array& out) {
  const Data x(in);
  const Data y(out);
  ForPacks(1, in.size(), [=] __device__(int64_t, int64_t at, int n) {
    y.Store(Apply(kind, x.Load(at, n)), at, n);
  });
}

// For all but the comparisons.
__device__ Pack Apply(Binary kind, const Pack& left, const Pack& right) {
  const auto zip = [&](const auto& f) {
    return MakePack([&](int i) { return f(left[i], right[i]); });
  };
  switch (kind) {
    case Binary::kAdd:
      return zip([](float a, float b) { return a + b; });
    case Binary::kSubtract:
      return zip([](float a, float b) { return a - b; });
    case Binary::kMultiply:
      return zip([](float a, float b) { return a * b; });
    case Binary::kMaximum:
      return zip([](float a, float b) { return a > b || std::isnan(a) ? a : b; });
    case Binary::kMinimum:
      return zip([](float a, float b) { return a < b || std::isnan(a) ? a : b; });
    case Binary::kDivide:
      return zip([](float a, float b) { return a / b; });
    case Binary::kReluGrad:
      return zip([](float dy, float x) { return x <= 0 ? 0 : dy; });
    case Binary::kGeluGrad:
      return zip([](float dy, float x) {
        return dy * fmaf(x, 0.39894228F * expf(-0.5F * x * x), NormalShare(x));
      });
    case Binary::kGeluTanhGrad:
      return zip([](float dy, float x) {
        const float gate = GeluGate(x);
        return dy *
               fmaf(x * fmaf(-gate, gate, gate), fmaf(x * x, 3 * kGeluCubic, kGeluLinear), gate);
      });
    case Binary::kSiluGrad:
      return zip([](float dy, float x) {
        const float gate = Sigmoid(x);
        return dy * fmaf(x, fmaf(-gate, gate, gate), gate);
      });
    case Binary::kPower:
    case Binary::kEqual:
    case Binary::kLess:
    case Binary::kLessEqual:
      break;
  }
  return zip([](float a, float b) { return Power(a, b); });
}

template <typename T>
__device__ bool Compare(Binary kind, T a, T b) {
  return kind == Binary::kEqual ? a == b : (kind == Binary::kLess ? a < b : a <= b);
}

// Sums and products wrap.
__device__ int64_t Apply(Binary kind, int64_t a, int64_t b) {
  if (kind == Binary::kMaximum) return a > b ? a : b;
  if (kind == Binary::kMinimum) return a < b ? a : b;
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  return static_cast<int64_t>(kind == Binary::kAdd ? x + y
                                                   : (kind == Binary::kSubtract ? x - y : x * y));
}

__device__ int64_t GetInteger(const Data& x, int64_t at) {
  return x.dtype == DType::kI64 ? x.as<int64_t>()[at] : x.as<uint8_t>()[at];
}

// A run whose step is 1, or 0 where it is broadcast.
__device__ Pack LoadRun(const Data& x, int64_t at, int64_t step, int n) {
  if (step != 0) return x.Load(at, n);
  const float value = x.Get(at);
  return MakePack([&](int) { return value; });
}

void BinaryKernel(Binary kind, const Array& left, const Array& right, const Array& out) {
  const Data a(left);
  const Data b(right);
  const Data y(out);
  const Strided<2> loop(out.extents, {BroadcastLayout(left.extents, out.extents),
                                      BroadcastLayout(right.extents, out.extents)});
  if (IsFloat(out.dtype)) {
    return ForPacks(loop.rows, loop.columns, [=] __device__(int64_t row, int64_t column, int n) {
      const auto at = loop.At(row, column);
      y.Store(Apply(kind, LoadRun(a, at[0], loop.steps[0], n), LoadRun(b, at[1], loop.steps[1], n)),
              row * loop.columns + column, n);
    });
  }
  ForEach(out.size(), [=] __device__(int64_t i) {
    const auto at = loop.At(i);
    if (y.dtype == DType::kI64) {
      y.as<int64_t>()[i] = Apply(kind, GetInteger(a, at[0]), GetInteger(b, at[1]));
    } else {
      y.as<uint8_t>()[i] = IsFloat(a.dtype)
                               ? Compare(kind, a.Get(at[0]), b.Get(at[1]))
                               : Compare(kind, GetInteger(a, at[0]), GetInteger(b, at[1]));
    }
  });
}

void Gated(Unary activation, const Array& gates, const Array& in, const Array& out) {
  const Data gate(gates);
  const Data x(in);
  const Data y(out);
  ForPacks(1, in.size(), [=] __device__(int64_t, int64_t at, int n) {
    const Pack opened = Apply(activation, gate.Load(at, n));
    y.Store(opened * x.Load(at, n), at, n);
  });
}

void GatedGrad(Unary activation, const Array& upstream, const Array& gates, const Array& in,
               const Array& for_gate, const Array& for_x) {
  const Data dy(upstream);
  const Data gate(gates);
  const Data x(in);
  const Data dgate(for_gate);
  const Data dx(for_x);
  // The activations and their derivatives are listed in one order.
  const auto derivative =
      static_cast<Binary>(static_cast<int>(Binary::kReluGrad) + static_cast<int>(activation) -
                          static_cast<int>(Unary::kRelu));
  ForPacks(1, in.size(), [=] __device__(int64_t, int64_t at, int n) {
    const Pack d = dy.Load(at, n);
    const Pack g = gate.Load(at, n);
    dgate.Store(Apply(derivative, d * x.Load(at, n), g), at, n);
    dx.Store(d * Apply(activation, g), at, n);
  });
}

__device__ void Turn(float& a, float& b, float cos, float sin) {
  const float first = a * cos - b * sin;
  b = b * cos + a * sin;
  a = first;
}

void Rotary(const Array& in, const RotaryAngles& angles, const Array& out) {
  const Data x(in);
  const Data y(out);
  const float* cos = angles.cos.as<float>();
  const float* sin = angles.sin.as<float>();
  const float sign = angles.reversed ? -1 : 1;
  const int64_t length = in.extents[1];
  const int64_t heads = in.extents[2];
  const int64_t pairs = in.columns() / 2;
  if (!angles.interleaved) {
    return ForPacks(in.rows(), pairs, [=] __device__(int64_t row, int64_t pair, int n) {
      const int64_t at = 2 * row * pairs + pair;
      const int64_t angle = row / heads % length * pairs + pair;
      Pack a = x.Load(at, n);
      Pack b = x.Load(at + pairs, n);
      const Vector<float> c = LoadVector(cos + angle, n);
      const Vector<float> s = LoadVector(sin + angle, n);
#pragma unroll
      for (int i = 0; i < kPack; ++i) Turn(a[i], b[i], c.values[i], sign * s.values[i]);
      y.Store(a, at, n);
      y.Store(b, at + pairs, n);
    });
  }
  ForEach(in.size() / 2, [=] __device__(int64_t i) {
    const int64_t row = i / pairs;
    const int64_t pair = i - row * pairs;
    const int64_t at = 2 * i;
    const int64_t angle = row / heads % length * pairs + pair;
    float a = x.Get(at);
    float b = x.Get(at + 1);
    Turn(a, b, cos[angle], sign * sin[angle]);
    y.Set(at, a);
    y.Set(at + 1, b);
  });
}

void Where(const Array& condition, const Array& left, const Array& right, const Array& out) {
  const auto* chosen = condition.as<uint8_t>();
  const Data a(left);
  const Data b(right);
  const Data y(out);
  const Strided<3> loop(out.extents, {BroadcastLayout(condition.extents, out.extents),
                                      BroadcastLayout(left.extents, out.extents),
                                      BroadcastLayout(right.extents, out.extents)});
  ForEach(out.size(), [=] __device__(int64_t i) {
    const auto at = loop.At(i);
    WithBits(y.bytes, [&](auto bits) {
      using T = decltype(bits);
      y.as<T>()[i] = chosen[at[0]] != 0 ? a.as<T>()[at[1]] : b.as<T>()[at[2]];
    });
  });
}

// An integer is truncated toward zero. What does not fit gives the nearest end, and NaN zero.
template <typename T>
__device__ void SetAny(const Data& y, int64_t at, T value) {
  if (y.dtype == DType::kBool) {
    y.as<uint8_t>()[at] = value != 0;
  } else if (y.dtype != DType::kI64) {
    y.Set(at, static_cast<float>(value));
  } else if (std::is_integral_v<T> || fabs(static_cast<double>(value)) < 0x1p63) {
    y.as<int64_t>()[at] = static_cast<int64_t>(value);
  } else {
    y.as<int64_t>()[at] = value > 0 ? INT64_MAX : (value < 0 ? INT64_MIN : 0);
  }
}

void Cast(const Array& in, const Array& out) {
  const Data x(in);
  const Data y(out);
  if (IsFloat(in.dtype) && IsFloat(out.dtype)) {
    return ForPacks(1, in.size(),
                    [=] __device__(int64_t, int64_t at, int n) { y.Store(x.Load(at, n), at, n); });
  }
  ForEach(in.size(), [=] __device__(int64_t i) {
    IsFloat(x.dtype) ? SetAny(y, i, x.Get(i)) : SetAny(y, i, GetInteger(x, i));
  });
}

void Fill(double value, const Array& out) {
  if (value == 0 && !std::signbit(value)) return FillZeros(out);
  const Data y(out);
  ForEach(out.size(), [=] __device__(int64_t i) { SetAny(y, i, value); });
}

void Iota(const Array& out) {
  auto* y = out.as<int64_t>();
  ForEach(out.size(), [=] __device__(int64_t i) { y[i] = i; });
}

void Dropout(const Array& in, const DropoutMask& mask, const Array& out) {
  if (in.size() == 0) return;
  const Data x(in);
  const Data y(out);
  const Dropper dropper(mask);
  const int64_t columns = in.columns();
  const int64_t sample_rows = RowsOfSample(in);
  // A team for each row, since its key costs as much as several packs.
  ForTeams(in.rows(), columns, [=] __device__(int64_t row, const Team& team) {
    const uint64_t key = dropper.KeyOfRow(row, sample_rows);
    ForOwnPacks(team, columns, [&](int64_t column, int n) {
      const Pack values = x.Load(row * columns + column, n);
      y.Store(MakePack([&](int i) {
                return values[i] * dropper.Factor(key, dropper.mask.first + column + i);
              }),
              row * columns + column, n);
    });
  });
}

void CheckCondition(const Array& condition, const std::string& message) {
  const auto* holds = condition.as<uint8_t>();
  const FaultSite site = SiteFor(message);
  ForEach(1, [=] __device__(int64_t) {
    if (*holds == 0) Report(site);
  });
}

}  // namespace

void InstallElementwise(Backend& backend) {
  backend.unary = UnaryKernel;
  backend.binary = BinaryKernel;
  backend.gated = Gated;
  backend.gated_grad = GatedGrad;
  backend.rotary = Rotary;
  backend.where = Where;
  backend.cast = Cast;
  backend.fill = Fill;
  backend.iota = Iota;
  backend.dropout = Dropout;
  backend.check = CheckCondition;
}

}  // namespace lockstep::kernels::cuda
