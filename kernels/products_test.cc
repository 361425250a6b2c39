// GEMM and attention against scalar fp64.
#include "kernels/testing.h"

namespace lockstep::kernels {
namespace {

ON_EACH_BACKEND(Products);

Doubles ReferenceMatMul(const MatMulSizes& s, const Doubles& a, const Doubles& b,
                        const Doubles& bias) {
  Doubles c(s.batch * s.m * s.n);
  for (int64_t at = 0; at < c.size(); ++at) {
    const int64_t i = at / s.n % s.m;
    const int64_t j = at % s.n;
    const double* x = a.data() + at / (s.m * s.n) * s.m * s.k;
    const double* y = b.data() + at / (s.m * s.n) * s.n * s.k;
    double sum = bias.empty() ? 0 : bias[j];
    for (int64_t k = 0; k < s.k; ++k) {
      sum += x[s.transpose_a ? k * s.m + i : i * s.k + k] *
             y[s.transpose_b ? j * s.k + k : k * s.n + j];
    }
    c[at] = sum;
  }
  return c;
}

TEST_P(Products, MatMul) {
  const MatMulSizes all_sizes[] = {
      {1, 1, 1, 1},
      {1, 5, 3, 0},
      {3, 7, 17, 5},
      {1, 13, 67, 259},
      {2, 50, 201, 33},
      {1, 1063, 9, 19},
      {1, 4, 1543, 21},
      {1, 2, 195, 515},
      {1, 14, 70, 1100},
      {1, 541, 2, 3900},
      {.m = 9, .n = 21, .k = 1110, .leaves = {4, {92, 185, 277, 370}}}};
  for (MatMulSizes s : all_sizes) {
    for (int variant = 0; variant < 12; ++variant) {
      s.transpose_a = variant % 2 == 1 && s.leaves.count == 0;
      s.transpose_b = variant % 4 >= 2;
      const DType dtype = kFloatTypes[variant / 4];
      const Owned a = Random({s.batch, s.m, s.k}, 1, 1, dtype);
      const Owned b = Random({s.batch, s.k, s.n}, 2, 1 / std::sqrt(s.k + 1), dtype);
      const Owned bias = Random({s.n}, 3, 1, dtype);
      const bool biased = variant % 3 != 0;
      const Owned c({s.batch, s.m, s.n}, dtype);
      RunOnThreads({c}, [&] { Tested().matmul(s, a, b, biased ? Array(bias) : Array(), c); });
      ExpectNear(c, ReferenceMatMul(s, a.values(), b.values(), biased ? bias.values() : Doubles()),
                 4 + 2 * std::sqrt(s.k));
    }
  }
}

TEST_P(Products, MatMulOnPanelsGivesThePlainProductsBytes) {
  constexpr int64_t kPanel = MatMulSizes::kPanel;
  for (const MatMulSizes& plain :
       {MatMulSizes{1, 1, 70, 33},
        {1, 13, 201, 1100},
        {1, 130, 64, 515},
        {1, 2, 1543, 21},
        {.m = 7, .n = 70, .k = 1300, .leaves = {4, {325, 650, 975, 1300}}}}) {
    const Owned a = Random({plain.m, plain.k}, 1);
    const Owned b = Random({plain.k, plain.n}, 2);
    const Owned bias = Random({plain.n}, 3);
    const Doubles rows = b.values();
    const int64_t count = (plain.n + kPanel - 1) / kPanel;
    Doubles values(count * plain.k * kPanel);
    for (int64_t at = 0; at < rows.size(); ++at)
      values[(at % plain.n / kPanel * plain.k + at / plain.n) * kPanel + at % plain.n % kPanel] =
          rows[at];
    const Owned panels = Of({count, plain.k, kPanel}, values);
    MatMulSizes packed = plain;
    packed.b_in_panels = true;
    const Owned expected({plain.m, plain.n});
    const Owned c({plain.m, plain.n});
    RunOnThreads({expected}, [&] { Tested().matmul(plain, a, b, bias, expected); });
    RunOnThreads({c}, [&] { Tested().matmul(packed, a, panels, bias, c); });
    EXPECT_TRUE(c.values() == expected.values()) << plain.m << " by " << plain.n;
  }
}

struct AttentionCase {
  int64_t batch, queries, keys, heads, key_heads, width;
  bool causal, masked, biased;
  float rate;
  DType dtype = DType::kF32;
  int64_t window = 0;
};

struct AttentionValues {
  Doubles y, query, key, value, bias;
};

// Returns the output and the gradients.
AttentionValues ReferenceAttention(const AttentionCase& c, const AttentionValues& in,
                                   const Doubles& mask, double scale, const DropoutMask& dropout) {
  const int64_t span = c.queries + c.keys - 1;
  AttentionValues out{Doubles(in.y.size()), Doubles(in.y.size()), Doubles(in.key.size()),
                      Doubles(in.key.size()), Doubles(c.batch * c.heads * span)};
  for (int64_t row = 0; row < c.batch * c.queries * c.heads; ++row) {
    const int64_t h = row % c.heads;
    const int64_t i = row / c.heads % c.queries;
    const int64_t b = row / c.heads / c.queries;
    const int64_t q = row * c.width;
    const auto key_at = [&](int64_t j) {
      return ((b * c.keys + j) * c.key_heads + h / (c.heads / c.key_heads)) * c.width;
    };
    const uint64_t row_key =
        FoldKey(FoldKey(FoldKey(*dropout.step_key, dropout.site), b), (h << 32) + i);
    Doubles p(c.keys);
    Doubles dp(c.keys);
    double total = 0;
    for (int64_t j = 0; j < c.keys; ++j) {
      if ((c.causal && j > i + c.keys - c.queries) || (c.masked && mask[b * c.keys + j] == 0)) {
        continue;
      }
      if (c.window != 0 && std::abs(i + c.keys - c.queries - j) >= c.window) continue;
      double score = c.biased ? in.bias[h * span + j - i + c.queries - 1] : 0;
      for (int64_t d = 0; d < c.width; ++d)
        score += scale * in.query[q + d] * in.key[key_at(j) + d];
      total += p[j] = std::exp(score);
    }
    double mean = 0;
    for (int64_t j = 0; j < c.keys && total > 0; ++j) {
      p[j] /= total;
      const double keep = RowBits(row_key, j) < c.rate * 0x1p32 ? 0 : 1 / (1.0 - c.rate);
      for (int64_t d = 0; d < c.width; ++d) {
        out.y[q + d] += p[j] * keep * in.value[key_at(j) + d];
        out.value[key_at(j) + d] += p[j] * keep * in.y[q + d];
        dp[j] += keep * in.y[q + d] * in.value[key_at(j) + d];
      }
      mean += p[j] * dp[j];
    }
    for (int64_t j = 0; j < c.keys; ++j) {
      const double dscore = p[j] * (dp[j] - mean);
      out.bias[(b * c.heads + h) * span + j - i + c.queries - 1] += dscore;
      for (int64_t d = 0; d < c.width; ++d) {
        out.query[q + d] += scale * dscore * in.key[key_at(j) + d];
        out.key[key_at(j) + d] += scale * dscore * in.query[q + d];
      }
    }
  }
  return out;
}

TEST_P(Products, Attention) {
  const AttentionCase cases[] = {
      {1, 1, 1, 1, 1, 1, true, false, false, 0},
      {2, 53, 53, 3, 3, 7, true, false, false, 0.3F},
      {3, 29, 37, 4, 2, 19, false, true, true, 0.2F},
      {3, 5, 35, 2, 1, 67, true, true, true, 0},
      {2, 31, 4, 1, 1, 8, true, false, false, 0},
      {3, 26, 26, 2, 2, 9, true, true, true, 0.1F, DType::kF16},
      {3, 26, 26, 2, 2, 9, false, true, false, 0.1F, DType::kBF16},
      {1, 131, 150, 2, 1, 16, true, false, false, 0.2F},
      {1, 150, 131, 1, 1, 64, true, false, false, 0.2F, DType::kBF16},
      {2, 70, 133, 2, 1, 24, false, true, true, 0, DType::kBF16},
      {1, 129, 128, 1, 1, 80, false, false, false, 0.1F, DType::kF16},
      {1, 67, 40, 1, 1, 131, false, false, true, 0.1F, DType::kBF16},
      {1, 9, 9, 1, 1, 4, true, false, false, 0, DType::kF32, 1},
      {3, 101, 140, 2, 1, 7, true, true, true, 0.2F, DType::kF32, 19},
      {1, 200, 200, 1, 1, 8, true, false, false, 0.2F, DType::kF32, 90},
      {2, 150, 131, 1, 1, 16, true, true, true, 0, DType::kBF16, 33},
      {1, 260, 260, 1, 1, 8, true, false, false, 0, DType::kF16, 130},
      {1, 2, 170, 2, 2, 72, true, false, false, 0.1F, DType::kBF16, 40},
      {1, 20, 30, 1, 1, 8, true, false, false, 0, DType::kF32, INT64_MAX},
      {2, 200, 200, 2, 1, 8, false, true, true, 0.2F, DType::kF32, 17},
      {1, 230, 150, 1, 1, 16, false, false, false, 0, DType::kBF16, 65},
      {1, 30, 20, 1, 1, 8, false, false, false, 0, DType::kF32, 25},
      {1, 30, 20, 1, 1, 8, false, false, false, 0, DType::kF32, INT64_MAX},
  };
  for (const AttentionCase& c : cases) {
    const Extents query_shape = {c.batch, c.queries, c.heads, c.width};
    const Extents key_shape = {c.batch, c.keys, c.key_heads, c.width};
    const Owned query = Random(query_shape, 1, 1, c.dtype);
    const Owned key = Random(key_shape, 2, 1, c.dtype);
    const Owned value = Random(key_shape, 3, 1, c.dtype);
    const Owned dy = Random(query_shape, 4, 1, c.dtype);
    const Owned bias = Random({c.heads, c.queries + c.keys - 1}, 5, 1, c.dtype);
    Doubles mask(c.batch * c.keys);  // The first sample sees nothing.
    for (int64_t j = c.keys; j < mask.size(); ++j) mask[j] = UniformAt(6, j) < 0.7;
    const Owned key_mask = Of({c.batch, c.keys}, mask, DType::kBool);
    const int64_t step_key = 77;
    const AttentionInputs in{query,
                             key,
                             value,
                             c.masked ? Array(key_mask) : Array(),
                             c.biased ? Array(bias) : Array(),
                             static_cast<float>(1 / std::sqrt(c.width)),
                             c.causal,
                             {c.rate, &step_key, 9},
                             c.window};
    const Owned y(query_shape, c.dtype);
    const Owned dquery(query_shape, c.dtype);
    const Owned dkey(key_shape, c.dtype);
    const Owned dvalue(key_shape, c.dtype);
    const Owned dbias({c.batch, c.heads, c.queries + c.keys - 1});
    const Owned stats({c.batch, c.heads, c.queries, 2});
    RunOnThreads({y, stats, dquery, dkey, dvalue, dbias}, [&] {
      Tested().attention(in, {y, stats});
      Tested().attention_grad(in, {y, stats}, dy,
                              {dquery, dkey, dvalue, c.biased ? Array(dbias) : Array()});
    });
    const AttentionValues expected = ReferenceAttention(
        c, {dy.values(), query.values(), key.values(), value.values(), bias.values()}, mask,
        in.scale, in.dropout);
    // Matrix units take the weights and the scores' gradients in 16 bits, which is two more
    // roundings. On the CPU they serve bf16 alone.
    const double f16_step = c.dtype == DType::kF16 && GetParam() == "cuda" ? 0x1p-11 : 0;
    const double narrow = 2 * (c.dtype == DType::kBF16 ? 0x1p-8 : f16_step) / kEpsilon;
    ExpectNear(y, expected.y, 32 + narrow);
    ExpectNear(dquery, expected.query, 32 + narrow);
    ExpectNear(dkey, expected.key, 32 + narrow);
    ExpectNear(dvalue, expected.value, 32 + narrow);
    if (c.biased) ExpectNear(dbias, expected.bias, 64 + 2 * narrow);
  }
}

// `count` positions of a [1, length, 1, width] array.
Owned Positions(const Owned& all, int64_t first, int64_t count) {
  const int64_t width = all.columns();
  const Doubles values = all.values();
  return Of({1, count, 1, width},
            {values.begin() + first * width, values.begin() + (first + count) * width}, all.dtype);
}

// The output and the query's gradient. The keys serve as values, and the query as the gradient.
std::pair<Owned, Owned> AttendInWindow(const Owned& query, const Owned& key, int64_t window) {
  const Array none;
  const AttentionInputs in{query, key, key, none, none, 0.3F, true, {}, window};
  const Owned y(query.extents, query.dtype);
  const Owned dquery(query.extents, query.dtype);
  const Owned dkey(key.extents, key.dtype);
  const Owned dvalue(key.extents, key.dtype);
  const Owned stats({1, 1, query.extents[1], 2});
  Tested().attention(in, {y, stats});
  Tested().attention_grad(in, {y, stats}, query, {dquery, dkey, dvalue, none});
  return {y, dquery};
}

TEST_P(Products, AWindowedRowHasTheSameBitsInAnyPieceOfAPrompt) {
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    const Owned query = Random({1, 170, 1, 8}, 1, 1, dtype);
    const Owned key = Random(query.extents, 2, 1, dtype);
    const Owned whole = AttendInWindow(query, key, 45).first;
    for (const auto& [first, count] : {std::pair{0, 50}, {50, 77}, {127, 1}, {169, 1}}) {
      const Owned piece =
          AttendInWindow(Positions(query, first, count), Positions(key, 0, first + count), 45)
              .first;
      EXPECT_TRUE(*piece.bytes == *Positions(whole, first, count).bytes) << first;
    }
  }
}

// A kernel that only masked them would multiply the NaNs by zero.
TEST_P(Products, AWindowSkipsTheKeysThatItHides) {
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    const Extents shape = {1, 256, 1, 8};
    Doubles keys = Random(shape, 2).values();
    std::fill_n(keys.begin(), 64 * 8, NAN);
    const auto [y, dquery] = AttendInWindow(Random(shape, 1, 1, dtype), Of(shape, keys, dtype), 20);
    for (const Owned& result : {y, dquery}) {
      for (const double value : Positions(result, 192, 64).values())
        ASSERT_TRUE(std::isfinite(value)) << NameOf(dtype);
    }
  }
}

}  // namespace
}  // namespace lockstep::kernels
