// Products of blocks and attention over a cache, on each instruction set and on models of the rest.
#include <numeric>

#include "kernels/cpu/inference/cached_attention.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/products/unit_models.h"
#include "kernels/testing.h"

namespace lockstep::kernels::cpu {
namespace {

std::vector<std::string> InferenceUnits() {
  std::vector<std::string> names = SupportedIsas();
  if (names.size() > 1) names.insert(names.end(), {"amx_model", "avx512_bf16_model"});
  return names;
}

class Inference : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    OrThrow(SetIsa(GetParam().ends_with("_model") ? SupportedIsas()[0] : GetParam()));
    if (GetParam() == "avx512_bf16_model") CurrentUnits().bf16 = DotProductModel();
    if (GetParam() != "amx_model") return;
    CurrentUnits().bf16 = AmxModel();
    CurrentBlockUnits() = {AmxBlockModel(), AmxBlockModel()};
  }
};

INSTANTIATE_TEST_SUITE_P(On, Inference, testing::ValuesIn(InferenceUnits()),
                         [](const auto& info) { return info.param; });

struct Blocks {
  Blocks(const Owned& weight, int64_t bits, bool out_in = true)
      : shape{weight.extents[!out_in], weight.extents[out_in], bits},
        codes(shape.panels() * shape.blocks() * shape.block_bytes()),
        scales(shape.panels() * shape.blocks() * kPanelOutputs) {
    QuantizeBlocks(weight.as<float>(), out_in, matrix());
  }

  BlockMatrix matrix() { return {shape, codes.data(), scales.data()}; }

  Doubles values() {
    std::vector<int64_t> ids(shape.outputs);
    std::iota(ids.begin(), ids.end(), 0);
    const Owned table({shape.outputs, shape.inputs});
    LookUpBlocks(matrix(), ids, table.as<float>());
    return table.values();
  }

  Owned Times(const Owned& x, const Owned& bias) {
    const Owned y({x.rows(), shape.outputs});
    const BlockLayer layer{matrix(), bias.as<float>(), 0, shape.outputs, y.as<float>()};
    RunOnThreads({y}, [&] { MultiplyBlocks(x.as<float>(), x.rows(), {&layer, 1}); });
    return y;
  }

  BlockShape shape;
  std::vector<uint8_t> codes;
  std::vector<uint16_t> scales;
};

// Rows take turns at being ordinary, constant, of two signs, and of a wide range. Two constant rows
// have the largest sums that the scales allow.
Owned HardForSums(int64_t rows, int64_t columns, uint64_t key) {
  Doubles values;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      const double normal = NormalAt(key, i * columns + j);
      const double kinds[] = {normal,
                              1,
                              -3,
                              j % 4 < 2 ? 1.0 : -1.0,
                              j % 32 < 2 ? 5.0 : 0,
                              std::ldexp(normal, static_cast<int>(j / 32 % 3) * -40),
                              0};
      values.push_back(kinds[i % 7]);
    }
  }
  return Of({rows, columns}, values);
}

double Distance(const Doubles& a, const Doubles& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(squares / static_cast<double>(a.size()));
}

TEST_P(Inference, BlocksStayCloseToTheWeightsInEitherLayout) {
  const Owned weight = Random({70, 100}, 1);
  const Owned transposed({100, 70});
  Tested().copy(transposed.extents, weight, {0, {1, 100}}, transposed, DenseLayout({100, 70}));
  // Rounding to a step of d leaves d / sqrt(12). The steps are about 1/41 and 2.4/8.
  for (const auto& [bits, most] : {std::pair{8, 0.0075}, {4, 0.087}}) {
    const Doubles values = Blocks(weight, bits).values();
    EXPECT_LT(Distance(values, weight.values()), most);
    EXPECT_EQ(Blocks(transposed, bits, /*out_in=*/false).values(), values);
  }
  weight.as<float>()[77] = NAN;
  EXPECT_FAILS(Blocks(weight, 8), "the model is damaged");
}

TEST_P(Inference, ProductsOfBlocksAreRightAndHaveTheRecordedBits) {
  uint64_t hash = 0;
  for (const int64_t bits : {8, 4}) {
    for (const auto& [rows, outputs, inputs] :
         {std::array<int64_t, 3>{1, 7, 5}, {3, 64, 96}, {14, 45, 70}, {35, 33, 300}}) {
      Blocks weight(HardForSums(outputs, inputs, 1), bits);
      const Owned x = HardForSums(rows, inputs, 2);
      const Owned bias = Random({outputs}, 3);
      const Doubles y = weight.Times(x, bias).values();
      const Doubles w = weight.values();
      for (int64_t at = 0; at < rows * outputs; ++at) {
        double exact = bias.as<float>()[at % outputs];
        double weights = 0;
        double largest = 0;
        for (int64_t k = 0; k < inputs; ++k) {
          const double input = x.as<float>()[at / outputs * inputs + k];
          exact += input * w[at % outputs * inputs + k];
          weights += std::abs(w[at % outputs * inputs + k]);
          largest = std::max(largest, std::abs(input));
        }
        // An input is off by half a step, and a step is at most 4/179 of the largest.
        ASSERT_NEAR(y[at], exact, 1e-6 + weights * largest * 2 / 179) << bits << " bits, at " << at;
        hash = FoldKey(hash, std::bit_cast<uint64_t>(y[at]));
      }
      const Owned last({1, inputs});
      std::copy_n(x.as<float>() + (rows - 1) * inputs, inputs, last.as<float>());
      EXPECT_EQ(weight.Times(last, bias).values(), Doubles(y.end() - outputs, y.end()));
    }
  }
  if (GetParam() != kIsaWithoutFma) {
    EXPECT_EQ(hash, 0xc4ce74dfe90ef99eU);
  }
}

TEST_P(Inference, AnInputThatIsNotFiniteSpoilsItsRowAndNoOther) {
  Blocks weight(Random({32, 64}, 1), 8);
  for (const float bad : {NAN, INFINITY, 1e30F}) {
    const Owned x = Random({2, 64}, 2);
    x.as<float>()[64 + 43] = bad;
    const Doubles y = weight.Times(x, Random({32}, 3)).values();
    for (int i = 0; i < 64; ++i) EXPECT_EQ(std::isnan(y[i]), i >= 32);
  }
}

Owned Ints(const Extents& shape, const std::vector<int64_t>& values) {
  const Owned array(shape, DType::kI64);
  std::ranges::copy(values, array.as<int64_t>());
  return array;
}

Array Tokens(const Array& x, int64_t first, int64_t count) {
  const int64_t bytes = x.extents[2] * x.extents[3] * SizeOf(x.dtype);
  return {x.as<std::byte>() + first * bytes, x.dtype, {1, count, x.extents[2], x.extents[3]}};
}

TEST_P(Inference, ACacheGivesTheBitsOfAttentionHoweverTheRowIsCut) {
  constexpr int64_t kLength = 330;
  constexpr int64_t kReach = 40;
  struct Case {
    int64_t heads, key_heads, width, window;
    bool biased;
  };
  for (const DType dtype : kFloatTypes) {
    for (const Case c : {Case{6, 1, 72, 0, false}, {2, 2, 6, 70, false}, {2, 1, 32, 0, true}}) {
      // The models of the units are slow, and differ from the rest only in bf16.
      if (GetParam().ends_with("_model") && dtype != DType::kBF16) continue;
      const int64_t length = c.heads > 2 && dtype == DType::kF32 ? kLength : 140;
      const Owned query = Random({1, length, c.heads, c.width}, 1, 1, dtype);
      const Owned key = Random({1, length, c.key_heads, c.width}, 2, 1, dtype);
      const Owned value = Random(key.extents, 3, 1, dtype);
      const Owned near = Random({c.heads, kReach}, 4, 1, dtype);
      Doubles far;
      for (const Doubles values = near.values(); std::ssize(far) < c.heads * (2 * length - 1);) {
        const auto [head, place] = std::div(std::ssize(far), 2 * length - 1);
        far.push_back(
            values[head * kReach + std::clamp<int64_t>(place - length + kReach, 0, kReach - 1)]);
      }
      const Owned whole_bias = Of({c.heads, 2 * length - 1}, far, dtype);
      const Array none;
      const Owned expected(query.extents, dtype);
      Tested().attention(
          {query, key, value, none, c.biased ? whole_bias : none, 0.3F, true, {}, c.window},
          {expected, Owned({1, c.heads, length, 2})});
      const Owned y(query.extents, dtype);
      RunOnThreads({y}, [&] {
        const Owned cache({6, 2, c.key_heads, WordsOfPageHead(c.width)}, DType::kI64);
        const Owned pages = Ints({1, 6}, {3, 0, 5, 1, 4, 2});
        for (int64_t at = 0, turn = 0; at < length; ++turn) {
          const int64_t count =
              std::min(length - at, std::array<int64_t, 5>{1, 61, 1, 2, 43}[turn % 5]);
          CachedAttention(
              {Tokens(query, at, count), Tokens(key, at, count), Tokens(value, at, count),
               c.biased ? near : none, cache, Ints({1, 3}, {count, count, at + count}), pages, 1,
               0.3F, true, c.window},
              Tokens(y, at, count));
          at += count;
        }
      });
      EXPECT_TRUE(*y.bytes == *expected.bytes) << NameOf(dtype) << ", width " << c.width;
    }
  }
}

TEST_P(Inference, ACacheRefusesRowsAndPagesThatDoNotFit) {
  const Owned x = Random({1, 2, 1, 4}, 1);
  const Owned cache({1, 1, 1, WordsOfPageHead(4)}, DType::kI64);
  const auto attend = [&](const std::vector<int64_t>& row, int64_t page) {
    CachedAttention({x, x, x, {}, cache, Ints({1, 3}, row), Ints({1, 1}, {page}), 0, 1, true, 0},
                    Owned(x.extents));
  };
  EXPECT_FAILS(attend({2, 2, 2}, 1), "no page 1");
  EXPECT_FAILS(attend({2, 2, 65}, 0), "does not fit");
  EXPECT_FAILS(attend({1, 1, 1}, 0), "belong to no row");
}

}  // namespace
}  // namespace lockstep::kernels::cpu
