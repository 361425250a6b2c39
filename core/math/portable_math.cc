#include "core/math/portable_math.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace lockstep::portable {
namespace {

// ln 2 in two parts. The first has 32 bits, so its product with an exponent is exact.
constexpr double kLn2High = 0xb17217f7p-32;
constexpr double kLn2Low = 0x1.a39ef35793c76p-33;

// 2 / pi in pieces of 28 bits, whose products with an f32 are exact.
constexpr double kTwoOverPi[] = {0xa2f9836p-28,  0xe4e4415p-56,  0x29fc275p-84,  0x7d1f534p-112,
                                 0xddc0db6p-140, 0x295993cp-168, 0x439041fp-196, 0xe5163abp-224};

constexpr auto kInverseFactorials = [] {
  std::array<double, 20> inverses{};
  double factorial = 1;
  for (int n = 0; n < 20; factorial *= ++n) inverses[n] = 1 / factorial;
  return inverses;
}();

// 1 / first! + x / (first + step)! + x^2 / (first + 2 step)! + ..., up to the term with last!.
double TaylorSeries(double x, int first, int step, int last) {
  double sum = 0;
  for (int n = last; n >= first; n -= step) sum = sum * x + kInverseFactorials[n];
  return sum;
}

// sin(x + quarters * pi / 2), for x >= 0.
double TurnedSine(float x, int quarters) {
  if (!std::isfinite(x)) return NAN;
  double rest = 0;  // In quarter turns, from -1/2 to 1/2.
  for (const double piece : kTwoOverPi) {
    const double part = x * piece;
    if (part < std::abs(rest) * 0x1p-56) break;
    const double whole = std::rint(part);
    rest += part - whole;
    const double carry = std::rint(rest);
    rest -= carry;
    quarters += static_cast<int>(whole - 4 * std::rint(whole / 4) + carry);
  }
  const double angle = rest * (std::numbers::pi / 2);
  const double value = (quarters & 1) == 0 ? angle * TaylorSeries(-angle * angle, 1, 2, 17)
                                           : TaylorSeries(-angle * angle, 0, 2, 18);
  return (quarters & 2) == 0 ? value : -value;
}

}  // namespace

double Exp(double x) {
  if (std::isnan(x)) return x;
  x = std::clamp(x, -800.0, 800.0);  // Beyond fp64's range either way.
  const double twos = std::rint(x * std::numbers::log2e);
  const double rest = x - twos * kLn2High - twos * kLn2Low;
  return std::ldexp(TaylorSeries(rest, 0, 1, 14), static_cast<int>(twos));
}

double Log(double x) {
  if (x == 0) return -HUGE_VAL;
  if (!(x > 0) || std::isinf(x)) return x > 0 ? x : NAN;
  int twos = 0;
  double fraction = std::frexp(x, &twos);
  if (fraction < std::numbers::sqrt2 / 2) {
    fraction *= 2;
    --twos;
  }
  // ln(1 + f) = 2 atanh(s) = f - s (f - 2 s^2 / 3 - 2 s^4 / 5 - ...), where s = f / (2 + f).
  const double f = fraction - 1;
  const double s = f / (2 + f);
  double series = 0;
  for (int n = 23; n >= 3; n -= 2) series = (series + 2.0 / n) * (s * s);
  return twos * kLn2High + (f - (s * (f - series) - twos * kLn2Low));
}

double Pow(double base, double exponent) {
  const bool whole = std::rint(exponent) == exponent;
  const bool odd = whole && std::rint(exponent / 2) != exponent / 2;
  if (exponent == 0 || base == 1 || (base == -1 && std::isinf(exponent))) return 1;
  if (base < 0 && std::isfinite(base) && !whole) return NAN;
  const double size = Exp(exponent * Log(std::abs(base)));
  return odd ? std::copysign(size, base) : size;
}

double Sin(float x) { return std::signbit(x) ? -TurnedSine(-x, 0) : TurnedSine(x, 0); }

double Cos(float x) { return TurnedSine(std::abs(x), 1); }

}  // namespace lockstep::portable
