#include "kernels/cpu/quantize.h"

#include "kernels/encoded_testing.h"

namespace lockstep::kernels::cpu {
namespace {

ON_EACH_BACKEND(Quantizing);

// The value that a scalar search gives, in a group whose largest magnitude is `most`.
float Nearest(WeightEncoding encoding, float value, float most) {
  if (most == 0) return 0;
  if (encoding == WeightEncoding::kInt8) return std::nearbyint(value * (127 / most)) * (most / 127);
  const auto distance = [&](float level) { return std::abs(double{level} - value * (1 / most)); };
  return std::ranges::min(kNf4Levels, {}, distance) * most;
}

TEST_P(Quantizing, TakesTheNearestLevelAndRefusesWhatIsNotFinite) {
  for (const Coding coding :
       {Coding{WeightEncoding::kNf4, 1001, 64}, {WeightEncoding::kInt8, 1001, 77}}) {
    const Owned array = Random({coding.size}, 1);
    const std::span values(array.as<float>(), coding.size);
    std::ranges::fill(values.subspan(coding.group, coding.group), 0.0F);
    const OwnedEncoded encoded{Owned({coding.Words()}, DType::kI64), coding};
    const int64_t cut = 4 * coding.group;
    ASSERT_TRUE(Quantize(coding, cut, values.subspan(cut), encoded.data.data));
    ASSERT_TRUE(Quantize(coding, 0, values.first(cut), encoded.data.data));
    const Doubles decoded = encoded.Decoded(DType::kF32).values();
    for (int64_t i = 0; i < coding.size; ++i) {
      const int64_t first = i - i % coding.group;
      float most = 0;
      for (int64_t j = first; j < std::min(coding.size, first + coding.group); ++j)
        most = std::max(most, std::abs(values[j]));
      ASSERT_EQ(decoded[i], Nearest(coding.encoding, values[i], most)) << i;
    }
    for (const float bad : {NAN, -INFINITY}) {
      values[999] = bad;
      EXPECT_FALSE(Quantize(coding, 0, values, encoded.data.data));
    }
  }
}

}  // namespace
}  // namespace lockstep::kernels::cpu
