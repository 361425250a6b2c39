// Arrays that own their memory, and a fixture that runs a test on each back end of its
// program.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#include "core/math/random.h"
#include "core/testing.h"
#include "core/threads.h"
#include "kernels/backend.h"

namespace lockstep::kernels {

using Doubles = std::vector<double>;

inline constexpr double kEpsilon = 0x1p-24;

// The test program defines these. Choosing a back end gives the reason to skip it, if there is one.
std::vector<std::string> TestedNames();
std::string ChooseTested(const std::string& name);
const Backend& Tested();

// Exactly as long as its elements, so that a sanitizer sees a step past the end. Starts as NaN.
struct Owned : Array {
  explicit Owned(const Extents& shape, DType type = DType::kF32)
      : bytes(std::make_shared<std::vector<uint8_t>>(
            std::max<int64_t>(1, NumElements(shape) * SizeOf(type)), 0xff)) {
    data = bytes->data();
    dtype = type;
    extents = shape;
  }

  Owned To(DType type) const {
    Owned result(extents, type);
    Tested().cast(*this, result);
    return result;
  }

  Doubles values() const {
    if (dtype == DType::kI64) return {as<int64_t>(), as<int64_t>() + size()};
    const Owned wide = To(DType::kF32);
    return {wide.as<float>(), wide.as<float>() + size()};
  }

  std::shared_ptr<std::vector<uint8_t>> bytes;
};

inline Owned Of(const Extents& shape, const Doubles& values, DType dtype = DType::kF32) {
  Owned array(shape);
  std::copy(values.begin(), values.end(), array.as<float>());
  return array.To(dtype);
}

inline Owned Random(const Extents& shape, uint64_t key, double deviation = 1,
                    DType dtype = DType::kF32) {
  Doubles values(NumElements(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = deviation * NormalAt(key, i);
  return Of(shape, values, dtype);
}

// Within `roundings` fp32 roundings of (1 + the value), and one rounding to the array's dtype.
inline void ExpectNear(const Owned& actual, const Doubles& expected, double roundings) {
  const Doubles values = actual.values();
  const double storage =
      actual.dtype == DType::kBF16 ? 0x1p-8 : (actual.dtype == DType::kF16 ? 0x1p-11 : 0);
  ASSERT_EQ(values.size(), expected.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const double size = std::abs(expected[i]);
    if (values[i] == expected[i] || (std::isnan(values[i]) && std::isnan(expected[i]))) continue;
    ASSERT_TRUE(std::isfinite(size)) << values[i] << " for " << expected[i] << " at " << i;
    ASSERT_NEAR(values[i], expected[i], roundings * kEpsilon * (1 + size) + storage * size)
        << "element " << i << " of " << NameOf(actual.dtype);
  }
}

// Runs `kernel` on 1, 2 and 3 threads, and expects the same bytes in `outputs` each time. To a
// GPU's kernels, the three are different alignments.
inline void RunOnThreads(const std::vector<Owned>& outputs, const std::function<void()>& kernel) {
  std::vector<std::vector<uint8_t>> first;
  for (int threads = 1; threads <= 3; ++threads) {
    SetThreadCount(threads);
    for (const Owned& output : outputs) std::ranges::fill(*output.bytes, 0xff);
    kernel();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (threads == 1) first.push_back(*outputs[i].bytes);
      ASSERT_TRUE(*outputs[i].bytes == first[i]) << "output " << i << ", threads " << threads;
    }
  }
}

inline constexpr DType kFloatTypes[] = {DType::kF32, DType::kF16, DType::kBF16};

class KernelTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (const std::string reason = ChooseTested(GetParam()); !reason.empty())
      GTEST_SKIP() << reason;
  }
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ON_EACH_BACKEND(Suite)                                          \
  using Suite = KernelTest;                                             \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(TestedNames()), \
                           [](const auto& info) { return info.param; })
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace lockstep::kernels
