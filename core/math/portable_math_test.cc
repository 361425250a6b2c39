// The portable functions against the C library's in extended precision.
#include "core/math/portable_math.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "core/math/random.h"

namespace lockstep::portable {
namespace {

using Extended = long double;  // NOLINT(google-runtime-float)

constexpr double kUnit = 0x1p-52;

void ExpectWithin(double relative, double actual, Extended exact, double argument) {
  const auto rounded = static_cast<double>(exact);
  if (std::isnan(rounded)) {
    EXPECT_TRUE(std::isnan(actual)) << "at " << argument;
  } else if (rounded == 0 || std::isinf(rounded)) {
    EXPECT_EQ(std::bit_cast<uint64_t>(actual), std::bit_cast<uint64_t>(rounded)) << argument;
  } else {
    EXPECT_LE(std::abs(actual - exact), relative * std::abs(exact)) << "at " << argument;
  }
}

void CheckOneArgument(float x) {
  const Extended wide = x;
  ExpectWithin(4 * kUnit, Sin(x), std::sin(wide), x);
  ExpectWithin(4 * kUnit, Cos(x), std::cos(wide), x);
  ExpectWithin(2 * kUnit, Log(x), std::log(wide), x);
  // Between these the result is subnormal, and has fewer digits.
  if (!(x < -708 && x > -746)) ExpectWithin(2 * kUnit, Exp(x), std::exp(wide), x);
}

TEST(PortableMath, IsAccurateAtEverySize) {
  for (uint64_t i = 0; i < 20'000 && !HasFailure(); ++i) {
    CheckOneArgument(std::bit_cast<float>(static_cast<uint32_t>(FoldKey(1, i))));
    CheckOneArgument(static_cast<float>(4 * NormalAt(2, i)));
    CheckOneArgument(static_cast<float>(static_cast<double>(i) * M_PI_2));
    const double base = 1e6 * UniformAt(3, i);
    const double exponent = 12 * UniformAt(4, i) - 6;
    ExpectWithin(1e-13, Pow(base, exponent), std::pow<Extended>(base, exponent), base);
  }
}

TEST(PortableMath, SpecialCasesAreThoseOfC) {
  const float values[] = {0, -0.0F, 1, -1, 0.5, -0.5, 2, -2, 3, -3, INFINITY, -INFINITY, NAN};
  for (const float x : values) {
    CheckOneArgument(x);
    for (const float y : values) {
      SCOPED_TRACE(y);
      ExpectWithin(1e-13, Pow(x, y), std::pow<Extended>(x, y), x);
    }
  }
}

}  // namespace
}  // namespace lockstep::portable
