// Every instruction set with FMA gives the same bits, and so do models of those that the machine
// lacks. The recorded hashes let a machine check itself against machines of other makes.
#include "core/math/exact_sum.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/products/unit_models.h"
#include "kernels/encoded_testing.h"
#include "kernels/testing.h"

namespace lockstep::kernels::cpu {
namespace {

std::vector<std::string> IsasWithFma() {
  std::vector<std::string> names = SupportedIsas();
  std::erase(names, kIsaWithoutFma);
  return names;
}

std::vector<std::string> Bf16Units() {
  std::vector<std::string> names = IsasWithFma();
  if (!names.empty()) names.insert(names.end(), {"amx_model", "avx512_bf16_model"});
  return names;
}

class OnIsa : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    OrThrow(SetIsa(GetParam().ends_with("_model") ? SupportedIsas()[0] : GetParam()));
    if (GetParam() == "amx_model") CurrentUnits().bf16 = AmxModel();
    if (GetParam() == "avx512_bf16_model") CurrentUnits().bf16 = DotProductModel();
    SetThreadCount(2);
  }

  // All NaNs count as one, since their bits reach no weight.
  void Record(const Owned& array) {
    for (const double value : array.values())
      hash_ = FoldKey(hash_, std::isnan(value) ? 1 : std::bit_cast<uint64_t>(value));
  }

  void RecordAttention(DType dtype) {
    struct Case {
      int64_t queries, keys, width;
      bool causal;
    };
    for (const Case c : {Case{1, 1, 1, true}, {70, 75, 20, true}, {9, 41, 35, false}}) {
      const Extents queries = {1, c.queries, 2, c.width};
      const Extents keys = {1, c.keys, 1, c.width};
      const Owned query = Random(queries, 1, 1, dtype);
      const Owned key = Random(keys, 2, 1, dtype);
      const Owned value = Random(keys, 3, 1, dtype);
      const Owned bias = Random({2, c.queries + c.keys - 1}, 4, 1, dtype);
      Doubles visible(c.keys - c.keys / 8, 1);
      visible.resize(c.keys);
      const Owned mask = Of({1, c.keys}, visible, DType::kBool);
      const int64_t step_key = 5;
      const AttentionInputs in{query, key, value, mask, bias, 0.3F, c.causal, {0.1F, &step_key}};
      const Owned out[] = {Owned(queries, dtype), Owned({1, 2, c.queries, 2}),
                           Owned(queries, dtype), Owned(keys, dtype),
                           Owned(keys, dtype),    Owned({1, 2, c.queries + c.keys - 1})};
      Tested().attention(in, {out[0], out[1]});
      Tested().attention_grad(in, {out[0], out[1]}, Random(queries, 6, 1, dtype),
                              {out[2], out[3], out[4], out[5]});
      for (const Owned& array : out) Record(array);
    }
  }

  uint64_t hash_ = 0;
};

using Bf16Products = OnIsa;
using OtherKernels = OnIsa;
const auto kName = [](const auto& info) { return info.param; };
INSTANTIATE_TEST_SUITE_P(On, Bf16Products, testing::ValuesIn(Bf16Units()), kName);
INSTANTIATE_TEST_SUITE_P(On, OtherKernels, testing::ValuesIn(IsasWithFma()), kName);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Bf16Products);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(OtherKernels);

// By `kind`: ordinary values, a wide range, products near the subnormals, or many signed zeros and
// subnormals.
Owned Awkward(const Extents& shape, uint64_t key, int kind) {
  Doubles values(NumElements(shape));
  for (size_t i = 0; i < values.size(); ++i) {
    const int dice = static_cast<int>(FoldKey(key + 1, i) % 42);
    const int exponents[] = {0, dice - 20, -60 - dice % 7, std::array{-200, -130, 40}[dice % 3]};
    values[i] = std::ldexp(NormalAt(key, i), exponents[kind]);
  }
  return Of(shape, values, DType::kBF16);
}

// The order that unit.h defines.
Owned InAmxOrder(const MatMulSizes& s, const Owned& a, const Owned& b) {
  const Owned wide_a = a.To(DType::kF32);
  const Owned wide_b = b.To(DType::kF32);
  const float* const x = wide_a.as<float>();
  const float* const y = wide_b.as<float>();
  Owned c({s.m, s.n});
  const FlushSubnormals flush;
  for (int64_t at = 0; at < s.m * s.n; ++at) {
    const int64_t i = at / s.n;
    const int64_t j = at % s.n;
    float total = 0;
    for (int64_t run = 0; run < s.k; run += 32) {
      float chains[2] = {};
      for (int64_t k = run; k < run + 32; ++k) {
        const float left = k < s.k ? x[s.transpose_a ? k * s.m + i : i * s.k + k] : 0;
        const float right = k < s.k ? y[s.transpose_b ? j * s.k + k : k * s.n + j] : 0;
        chains[k % 2] = std::fma(left, right, chains[k % 2]);
      }
      total += chains[0] + chains[1];
    }
    c.as<float>()[at] = total;
  }
  return c;
}

TEST_P(Bf16Products, MatMulFollowsTheDefinedOrder) {
  const MatMulSizes all_sizes[] = {{1, 1, 1, 1},     {1, 3, 5, 0},    {1, 17, 49, 31},
                                   {1, 49, 17, 65},  {1, 135, 7, 34}, {1, 2, 403, 70},
                                   {1, 35, 19, 1059}};
  int kind = 0;
  for (MatMulSizes s : all_sizes) {
    ++kind;
    for (int variant = 0; variant < 4; ++variant) {
      s.transpose_a = variant % 2 == 1;
      s.transpose_b = variant >= 2;
      const Owned a = Awkward({s.m, s.k}, 1, (kind + variant) % 4);
      const Owned b = Awkward({s.k, s.n}, 3, (kind + variant) % 4);
      const Owned c({s.m, s.n});
      Tested().matmul(s, a, b, {}, c);
      EXPECT_TRUE(*c.bytes == *InAmxOrder(s, a, b).bytes)
          << s.m << " by " << s.n << " by " << s.k << ", variant " << variant;
    }
  }
}

// The sum over some leaves, each computed as a tensor rank that has only that one would.
Owned InTree(const MatMulSizes& s, const Owned& a, const Owned& b, int first, int count) {
  const Owned sum({s.m, s.n});
  if (count > 1) {
    Tested().binary(Binary::kAdd, InTree(s, a, b, first, count / 2),
                    InTree(s, a, b, first + count / 2, count / 2), sum);
    for (float& x : std::span(sum.as<float>(), sum.size())) {
      if (a.dtype == DType::kBF16 && !std::isnormal(x)) x = std::copysign(0.0F, x);
    }
    return sum;
  }
  const int64_t section = s.leaves.ends[s.leaves.count - 1];
  const int64_t start = first == 0 ? 0 : s.leaves.ends[first - 1];
  const int64_t length = s.leaves.ends[first] - start;
  const int64_t sections = s.k / section;
  const auto part = [&](const Owned& whole, int64_t outer, int64_t inner) {
    const Extents extents = {outer * sections, length * inner};
    Owned own(extents, whole.dtype);
    Tested().copy(extents, whole, {start * inner, {section * inner, 1}}, own, DenseLayout(extents));
    return own;
  };
  Tested().matmul({.m = s.m,
                   .n = s.n,
                   .k = sections * length,
                   .transpose_b = s.transpose_b,
                   .leaves = {1, {length}}},
                  part(a, s.m, 1), s.transpose_b ? part(b, s.n, 1) : part(b, 1, s.n), {}, sum);
  return sum;
}

TEST_P(Bf16Products, LeavesJoinInATreeAndTheBiasComesLast) {
  const MatMulSizes all_sizes[] = {
      {.m = 7, .n = 5, .k = 19, .leaves = {8, {2, 4, 7, 9, 11, 14, 16, 19}}},
      {.m = 9, .n = 70, .k = 256, .leaves = {8, {32, 64, 96, 128, 160, 192, 224, 256}}},
      {.m = 9, .n = 19, .k = 1280, .leaves = {8, {160, 320, 480, 640, 800, 960, 1120, 1280}}},
      {.m = 37, .n = 70, .k = 384, .leaves = {4, {32, 64, 96, 128}}},
      {.m = 7, .n = 65, .k = 768, .leaves = {8, {32, 64, 96, 128, 160, 192, 224, 256}}},
      {.m = 20, .n = 17, .k = 2304, .leaves = {4, {192, 384, 576, 768}}},
      {.m = 7, .n = 17, .k = 3072, .leaves = {4, {768, 1536, 2304, 3072}}},
      {.m = 35, .n = 9, .k = 1210, .leaves = {8, {151, 302, 453, 605, 756, 907, 1058, 1210}}},
      {.m = 13, .n = 3, .k = 4404, .leaves = {4, {1101, 2202, 3303, 4404}}}};
  for (MatMulSizes s : all_sizes) {
    for (int variant = 0; variant < 6; ++variant) {
      s.transpose_b = variant % 2 == 1;
      const DType dtype = kFloatTypes[variant / 2];
      const Owned a = Random({s.m, s.k}, 1, 1, dtype);
      const Owned b = Random({s.k, s.n}, 2, 1, dtype);
      const Owned bias = Random({s.n}, 3);
      const Owned expected = InTree(s, a, b, 0, s.leaves.count);
      Tested().binary(Binary::kAdd, expected, bias, expected);
      const Owned c({s.m, s.n}, dtype);
      Tested().matmul(s, a, b, bias, c);
      EXPECT_TRUE(*c.bytes == *expected.To(dtype).bytes) << s.k << ", variant " << variant;
    }
    // Leaves so small that their sums are often subnormal.
    const Owned a = Awkward({s.m, s.k}, 1, 2);
    const Owned b = Awkward({s.k, s.n}, 2, 2);
    const Owned c({s.m, s.n});
    Tested().matmul(s, a, b, {}, c);
    EXPECT_TRUE(*c.bytes == *InTree(s, a, b, 0, s.leaves.count).bytes) << s.k << ", tiny";
  }
}

TEST_P(OtherKernels, TheNormsSquaresAreAddedWithNoRounding) {
  for (const int binades : {1, 18, 20, 60, 270}) {
    Doubles values(2500);
    ExactSum expected;
    for (size_t i = 0; i < values.size(); ++i) {
      const int exponent = 120 - static_cast<int>(FoldKey(2, i) % binades);
      values[i] = static_cast<float>(std::ldexp(NormalAt(1, i), exponent));
      expected.Add(-values[i] * values[i]);
    }
    const Owned status = Of({SummedGradient::kStatusSize}, {1, 0, 0}, DType::kI64);
    Tested().add_squares({Of({std::ssize(values)}, values), status}, nullptr,
                         {&expected, DType::kI64});
    EXPECT_EQ(expected.Value(), 0) << binades;
  }
}

TEST_P(Bf16Products, TheBiasAndTheGradientSumComeLast) {
  const MatMulSizes s{1, 37, 21, 803, true};
  const Owned a = Awkward({s.k, s.m}, 1, 0);
  const Owned b = Awkward({s.k, s.n}, 3, 0);
  const Owned bias = Awkward({s.n}, 5, 0);
  const Owned product = InAmxOrder(s, a, b);
  const Owned biased({s.m, s.n});
  Tested().binary(Binary::kAdd, product, bias.To(DType::kF32), biased);
  const Owned c({s.m, s.n}, DType::kBF16);
  Tested().matmul(s, a, b, bias, c);
  EXPECT_TRUE(*c.bytes == *biased.To(DType::kBF16).bytes);

  const Contribution how{.limit = 1000, .exact = true};
  const Owned sums[] = {Owned({s.m, s.n}, DType::kI64), Owned({s.m, s.n}, DType::kI64)};
  const auto status = [] { return Of({SummedGradient::kStatusSize}, {0, 0, 0}, DType::kI64); };
  Tested().accumulate_product(s, a, b, how, {sums[0], status()});
  Tested().accumulate_gradient(product, how, {sums[1], status()});
  EXPECT_TRUE(*sums[0].bytes == *sums[1].bytes);
}

TEST_P(Bf16Products, EncodedWeightsGiveTheBitsOfDecodedOnes) {
  ExpectEncodedProductsAsPlainOnes(std::array{DType::kBF16});
}

TEST_P(Bf16Products, AttentionGivesTheRecordedBits) {
  RecordAttention(DType::kBF16);
  EXPECT_EQ(hash_, 15112619175384593870U);
}

// So the recorded bits hold for windows too.
TEST_P(Bf16Products, AWindowGivesTheBitsOfABiasThatHidesTheSameKeys) {
  constexpr int64_t kQueries = 135;
  constexpr int64_t kKeys = 170;
  constexpr int64_t kWindow = 21;
  Doubles hiding(kQueries + kKeys - 1);
  std::fill_n(hiding.begin(), kKeys - kWindow, -INFINITY);
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    const Owned query = Random({1, kQueries, 1, 20}, 1, 1, dtype);
    const Owned key = Random({1, kKeys, 1, 20}, 2, 1, dtype);
    const Owned value = Random(key.extents, 3, 1, dtype);
    const auto run = [&](const Array& bias, int64_t window) {
      const Array none;
      const int64_t step_key = 5;
      const AttentionInputs in{query, key, value, none, bias, 0.3F, true, {0.1F, &step_key},
                               window};
      const Owned out[] = {Owned(query.extents, dtype), Owned({1, 1, kQueries, 2}),
                           Owned(query.extents, dtype), Owned(key.extents, dtype),
                           Owned(key.extents, dtype)};
      Tested().attention(in, {out[0], out[1]});
      Tested().attention_grad(in, {out[0], out[1]}, Random(query.extents, 6, 1, dtype),
                              {out[2], out[3], out[4], none});
      hash_ = 0;
      for (const Owned& array : out) Record(array);
      return hash_;
    };
    EXPECT_EQ(run({}, kWindow), run(Of({1, std::ssize(hiding)}, hiding), 0)) << NameOf(dtype);
  }
}

TEST_P(OtherKernels, ProductsGiveTheRecordedBits) {
  for (const DType dtype : {DType::kF32, DType::kF16}) {
    RecordAttention(dtype);
    const MatMulSizes s{1, 13, 75, 530};
    const Owned c({s.m, s.n}, dtype);
    Tested().matmul(s, Random({s.m, s.k}, 1, 1, dtype), Random({s.k, s.n}, 2, 1, dtype),
                    Random({s.n}, 3, 1, dtype), c);
    Record(c);
  }
  EXPECT_EQ(hash_, 15291312465141730842U);
}

// Any bits at all, ordinary values, and then the special ones.
Owned Assorted(uint64_t key) {
  Owned x = Random({1500}, key, 3);
  for (int i = 0; i < 700; ++i) x.as<uint32_t>()[i] = static_cast<uint32_t>(FoldKey(key, i));
  std::ranges::copy(std::array{0.0F, -0.0F, INFINITY, -INFINITY, 1e-40F, 65520.0F},
                    x.as<float>() + 1490 + key);
  return x;
}

TEST_P(OtherKernels, ElementwiseKernelsGiveTheRecordedBits) {
  for (const DType dtype : kFloatTypes) {
    const Owned a = Assorted(1).To(dtype);
    const Owned b = Assorted(2).To(dtype);
    const Owned y(a.extents, dtype);
    for (int kind = 0; kind <= static_cast<int>(Unary::kSilu); ++kind) {
      Tested().unary(static_cast<Unary>(kind), a, y);
      Record(y);
    }
    for (int kind = 0; kind < static_cast<int>(Binary::kEqual); ++kind) {
      Tested().binary(static_cast<Binary>(kind), a, b, y);
      Record(y);
    }
  }
  EXPECT_EQ(hash_, 8058980850459390340U);
}

TEST_P(OtherKernels, ReductionsGiveTheRecordedBits) {
  for (const int64_t n : {1, 7, 9, 16, 23, 33, 57, 100, 1100}) {
    const Owned x = Random({3, n}, n, 3);
    const Owned weight = Random({n}, 1);
    const Owned y({3, n});
    const Owned stats({3, 2});
    const Owned sums({3, 1});
    Tested().reduce(Reduction::kSum, x, sums.extents, sums);
    Record(sums);
    Tested().norm(x, {weight, weight, 1e-5F, true}, y, stats);
    Record(y);
    Tested().norm_input_grad(Random({3, n}, 2), x, weight, stats, true, {}, y);
    Record(y);
    for (const bool log : {false, true}) {
      Tested().softmax(x, log, y);
      Record(y);
    }
    // Sums of more than 24 bits are rounded as they are read.
    const Owned units = Random({3, n}, 3, 0x1p45).To(DType::kI64);
    for (int64_t i = 0; i < units.size(); ++i)
      units.as<int64_t>()[i] += static_cast<int64_t>(FoldKey(4, i) % (1 << 24));
    const Owned status = Of({SummedGradient::kStatusSize}, {1, 0, 0}, DType::kI64);
    ExactSum squares;
    Tested().add_squares({units, status}, nullptr, {&squares, DType::kI64});
    hash_ = FoldKey(hash_, std::bit_cast<uint64_t>(squares.Value()));
  }
  EXPECT_EQ(hash_, 10030220844775029556U);
}

}  // namespace
}  // namespace lockstep::kernels::cpu
