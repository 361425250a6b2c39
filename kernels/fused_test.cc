// The fused kernels against those that they stand for, and batches without padding against padded
// ones.
#include <algorithm>

#include "kernels/testing.h"

namespace lockstep::kernels {
namespace {

ON_EACH_BACKEND(Fused);

bool SameBytes(const Owned& a, const Owned& b) { return *a.bytes == *b.bytes; }

TEST_P(Fused, AGateIsItsActivationTimesTheInput) {
  for (const auto& [activation, derivative] : {std::pair{Unary::kRelu, Binary::kReluGrad},
                                               {Unary::kGelu, Binary::kGeluGrad},
                                               {Unary::kGeluTanh, Binary::kGeluTanhGrad},
                                               {Unary::kSilu, Binary::kSiluGrad}}) {
    for (const DType dtype : kFloatTypes) {
      const Extents shape = {17, 1031};
      const Owned gate = Random(shape, 1, 2, dtype);
      const Owned x = Random(shape, 2, 1, dtype);
      const Owned dy = Random(shape, 3, 1, dtype);
      const Owned y(shape, dtype);
      const Owned dgate(shape, dtype);
      const Owned dx(shape, dtype);
      RunOnThreads({y, dgate, dx}, [&, kind = activation] {
        Tested().gated(kind, gate, x, y);
        Tested().gated_grad(kind, dy, gate, x, dgate, dx);
      });
      const auto combined = [&](Binary kind, const Owned& a, const Owned& b) {
        Owned result(shape);
        Tested().binary(kind, a, b, result);
        return result;
      };
      const Owned opened(shape);
      Tested().unary(activation, gate, opened);
      EXPECT_TRUE(SameBytes(y, combined(Binary::kMultiply, opened, x).To(dtype)));
      EXPECT_TRUE(SameBytes(dx, combined(Binary::kMultiply, dy, opened).To(dtype)));
      EXPECT_TRUE(SameBytes(
          dgate, combined(derivative, combined(Binary::kMultiply, dy, x), gate).To(dtype)));
    }
  }
}

TEST_P(Fused, RotaryPositionsTurnEachPair) {
  constexpr int64_t kLength = 37;
  constexpr int64_t kHeads = 3;
  for (const int64_t pairs : {1, 21}) {
    for (int variant = 0; variant < 6; ++variant) {
      const Owned x = Random({2, kLength, kHeads, 2 * pairs}, 1, 1, kFloatTypes[variant / 2]);
      const Owned cos = Random({kLength, pairs}, 2);
      const Owned sin = Random({kLength, pairs}, 3);
      const RotaryAngles angles{cos, sin, variant % 2 == 0, variant % 3 == 0};
      const Owned y(x.extents, x.dtype);
      RunOnThreads({y}, [&] { Tested().rotary(x, angles, y); });
      Doubles expected = x.values();
      for (int64_t i = 0; i < x.size() / 2; ++i) {
        const int64_t angle = i / pairs / kHeads % kLength * pairs + i % pairs;
        const double c = cos.as<float>()[angle];
        const double s = sin.as<float>()[angle] * (angles.reversed ? -1.0 : 1.0);
        const int64_t first = angles.interleaved ? 2 * i : i / pairs * 2 * pairs + i % pairs;
        double& a = expected[first];
        double& b = expected[first + (angles.interleaved ? 1 : pairs)];
        std::tie(a, b) = std::pair(a * c - b * s, b * c + a * s);
      }
      ExpectNear(y, expected, 16);
    }
  }
}

TEST_P(Fused, TheResidualSumHasTheBitsOfDropoutAddAndNorm) {
  const int64_t step_key = 3;
  for (const int64_t n : {7, 2061}) {
    for (int variant = 0; variant < 6; ++variant) {
      const DType narrow = kFloatTypes[variant / 2];
      const DType stream = variant % 2 == 0 ? DType::kF32 : narrow;
      const Extents shape = {3, 5, n};
      const Owned x = Random(shape, 1, 1, narrow);
      const Owned residual = Random(shape, 2, 1, stream);
      const Owned weight = Random({n}, 3);
      const Owned bias = Random({n}, 4);
      const NormInputs norm{weight, bias, 1e-3F, variant != 0};
      const DropoutMask mask{variant == 1 ? 0 : 0.3F, &step_key, 8};
      const auto outputs = [&] {
        return std::vector{Owned(shape, stream), Owned(shape, narrow), Owned({15, 2}),
                           Owned(shape, stream)};
      };
      const std::vector<Owned> fused = outputs();
      RunOnThreads(fused, [&] {
        Tested().residual_add(x, mask, residual, fused[0], norm, fused[1], fused[2]);
        Tested().norm_input_grad(x, fused[0], weight, fused[2], norm.centered, residual, fused[3]);
      });
      const std::vector<Owned> apart = outputs();
      const Owned dropped(shape, narrow);
      const Owned dx(shape);
      Tested().dropout(x, mask, dropped);
      Tested().binary(Binary::kAdd, residual, dropped, apart[0]);
      Tested().norm(apart[0], norm, apart[1], apart[2]);
      Tested().norm_input_grad(x, apart[0], weight, apart[2], norm.centered, {}, dx);
      Tested().binary(Binary::kAdd, residual, dx, apart[3]);
      for (size_t i = 0; i < fused.size(); ++i) EXPECT_TRUE(SameBytes(fused[i], apart[i])) << i;
      const Array none;
      const Owned alone(shape, stream);
      Tested().residual_add(x, mask, residual, alone, {none, none}, {}, {});
      EXPECT_TRUE(SameBytes(alone, apart[0]));
    }
  }
}

TEST_P(Fused, ANormsGradientsInOnePassHaveTheBitsOfTheSteps) {
  const int64_t step_key = 3;
  int variant = 0;
  for (const auto& [rows, n] :
       {std::pair{1, 9}, {5, 1}, {13, 24}, {70, 7}, {35, 2051}, {1061, 8}}) {
    const Extents shape = {1, rows, n};
    const DType stream = ++variant == 3 ? DType::kBF16 : DType::kF32;
    const Owned dy = Random(shape, 1, 1, DType::kBF16);
    const Owned x = Random(shape, 2, 1, stream);
    const Owned weight = Random({n}, 3);
    const Owned stats = Random({rows, 2}, 4);
    const Owned addend = Random(shape, 5);
    const NormGradInputs in{
        dy, x, weight, stats, variant % 2 == 0, addend, {variant == 5 ? 0 : 0.3F, &step_key, 8}};
    const auto outputs = [&, n = n] {
      return std::vector{Owned(shape, stream), Owned({n}), Owned({n}), Owned(shape, DType::kF16)};
    };
    const std::vector<Owned> fused = outputs();
    Tested().norm_grad(in, {fused[0], fused[1], fused[2], fused[3]});
    const std::vector<Owned> apart = outputs();
    NormGradInSteps(Tested(), in, {apart[0], apart[1], apart[2], apart[3]});
    for (size_t i = 0; i < fused.size(); ++i)
      EXPECT_TRUE(SameBytes(fused[i], apart[i])) << rows << " rows, output " << i;
    const Array none;
    const Owned bias({n});
    Tested().norm_grad(in, {fused[0], none, bias, none});
    EXPECT_TRUE(SameBytes(bias, apart[2]));
  }
}

// Samples of these lengths, in both forms.
class RaggedBatch {
 public:
  explicit RaggedBatch(std::vector<int64_t> lengths) : lengths_(std::move(lengths)) {
    for (const int64_t length : lengths_)
      starts_.push_back(std::exchange(tokens_, tokens_ + length));
  }

  SampleStarts samples() const { return {starts_.data(), std::ssize(starts_), longest()}; }
  int64_t longest() const { return std::ranges::max(lengths_); }

  // Random, and zero where there is padding.
  Owned Padded(int64_t heads, int64_t width, uint64_t key, DType dtype) const {
    const Extents shape = {std::ssize(lengths_), longest(), heads, width};
    Doubles values = Random(shape, key).values();
    for (size_t i = 0; i < values.size(); ++i) values[i] *= IsToken(i / (heads * width));
    return Of(shape, values, dtype);
  }

  Owned Mask() const {
    Doubles mask(lengths_.size() * longest());
    for (size_t i = 0; i < mask.size(); ++i) mask[i] = IsToken(i);
    return Of({std::ssize(lengths_), longest()}, mask, DType::kBool);
  }

  Owned Unpadded(const Owned& padded) const {
    const Doubles all = padded.values();
    Doubles kept;
    for (size_t i = 0; i < all.size(); ++i) {
      if (IsToken(i / (padded.extents[2] * padded.extents[3]))) kept.push_back(all[i]);
    }
    return Of({1, tokens_, padded.extents[2], padded.extents[3]}, kept, padded.dtype);
  }

 private:
  bool IsToken(size_t place) const { return place % longest() < lengths_[place / longest()]; }

  std::vector<int64_t> lengths_;
  std::vector<int64_t> starts_;
  int64_t tokens_ = 0;
};

TEST_P(Fused, DropoutWithoutPaddingDrawsThePaddedBatchsMask) {
  const RaggedBatch batch({70, 1, 131, 9});
  const int64_t step_key = 11;
  const Owned x = batch.Padded(1, 133, 1, DType::kF32);
  const Owned expected(x.extents);
  Tested().dropout(x, {0.25, &step_key, 5, 3}, expected);
  const Owned tokens = batch.Unpadded(x);
  const Owned y(tokens.extents);
  RunOnThreads({y}, [&] { Tested().dropout(tokens, {0.25, &step_key, 5, 3, batch.samples()}, y); });
  EXPECT_EQ(y.values(), batch.Unpadded(expected).values());
}

TEST_P(Fused, AttentionWithoutPaddingGivesThePaddedBatchsValues) {
  const RaggedBatch queries({70, 1, 33});
  const RaggedBatch source({5, 67, 12});
  const int64_t step_key = 11;
  for (int variant = 0; variant < 4; ++variant) {
    const DType dtype = variant % 2 == 0 ? DType::kF32 : DType::kBF16;
    const bool causal = variant < 2;
    const RaggedBatch& keys = causal ? queries : source;
    const int64_t key_heads = variant % 3 == 0 ? 1 : 2;
    const Owned bias = Random({2, queries.longest() + keys.longest() - 1}, 5, 1, dtype);
    // From the query, key, value and upstream gradient to the output and the gradients.
    const auto attend = [&](const std::vector<Owned>& x, bool padded) {
      const Array none;
      const Owned mask = keys.Mask();
      const AttentionInputs in{x[0],
                               x[1],
                               x[2],
                               padded ? mask : none,
                               bias,
                               0.3F,
                               causal,
                               {0.2F, &step_key, 9},
                               variant == 1 ? 20 : 0,
                               padded ? SampleStarts() : queries.samples(),
                               padded ? SampleStarts() : keys.samples()};
      std::vector<Owned> out = {Owned(x[0].extents, dtype), Owned(x[0].extents, dtype),
                                Owned(x[1].extents, dtype), Owned(x[1].extents, dtype),
                                Owned({3, 2, bias.columns()})};
      const Owned stats({x[0].rows(), 2});
      RunOnThreads(out, [&] {
        Tested().attention(in, {out[0], stats});
        Tested().attention_grad(in, {out[0], stats}, x[3], {out[1], out[2], out[3], out[4]});
      });
      return out;
    };
    const std::vector<Owned> x = {
        queries.Padded(2, 9, 1, dtype), keys.Padded(key_heads, 9, 2, dtype),
        keys.Padded(key_heads, 9, 3, dtype), queries.Padded(2, 9, 4, dtype)};
    const std::vector<Owned> padded = attend(x, true);
    const std::vector<Owned> actual = attend(
        {queries.Unpadded(x[0]), keys.Unpadded(x[1]), keys.Unpadded(x[2]), queries.Unpadded(x[3])},
        false);
    for (int i = 0; i < 4; ++i)
      EXPECT_TRUE(actual[i].values() == (i < 2 ? queries : keys).Unpadded(padded[i]).values())
          << variant << " " << i;
    EXPECT_TRUE(actual[4].values() == padded[4].values()) << variant;
  }
}

}  // namespace
}  // namespace lockstep::kernels
