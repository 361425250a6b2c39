// Gradient sums, their norm and the optimizer updates against scalar fp64.
#include "core/math/exact_sum.h"
#include "kernels/testing.h"

namespace lockstep::kernels {
namespace {

ON_EACH_BACKEND(Update);

constexpr int64_t kSize = 20011;

struct Sum {
  Sum(DType dtype, const std::vector<Owned>& terms, const float* scale = nullptr)
      : sum(terms[0].extents, dtype) {
    for (const Owned& term : terms) {
      Tested().accumulate_gradient(term, {0x1p20, true, scale}, view());
    }
  }

  SummedGradient view() const { return {sum, status}; }

  Owned Read() const {
    Owned result(sum.extents);
    Tested().read_gradient(view(), result);
    return result;
  }

  Owned sum;
  Owned status = Of({3}, {0, 0, 0}, DType::kI64);
};

// Sizes from far below the grid to near the limit.
Owned Spread(uint64_t key) {
  Doubles values(kSize);
  for (int i = 0; i < kSize; ++i) {
    values[i] = std::ldexp(NormalAt(key, i), static_cast<int>(FoldKey(key + 9, i) % 62) - 45);
  }
  return Of({kSize}, values);
}

TEST_P(Update, SumsAreExactOnTheGridInAnyOrder) {
  const std::vector<Owned> terms = {Spread(1), Spread(2), Spread(3)};
  const Owned expected({kSize});
  for (int64_t i = 0; i < kSize; ++i) {
    int64_t units = 0;
    for (const Owned& term : terms) units += std::llrint(term.as<float>()[i] * 0x1p40);
    expected.as<float>()[i] = static_cast<float>(units) * 0x1p-40F;
  }
  EXPECT_TRUE(*Sum(DType::kI64, terms).Read().bytes == *expected.bytes);
  EXPECT_TRUE(*Sum(DType::kI64, {terms[2], terms[0], terms[1]}).Read().bytes == *expected.bytes);
}

TEST_P(Update, FloatSumsOfOneOrTwoTermsHaveTheIntegersBits) {
  for (const auto& terms : {std::vector{Spread(1)}, std::vector{Spread(1), Spread(2)}}) {
    EXPECT_TRUE(*Sum(DType::kF32, terms).Read().bytes == *Sum(DType::kI64, terms).Read().bytes);
  }
}

TEST_P(Update, ATermOutOfRangeIsAFault) {
  for (const DType dtype : {DType::kF32, DType::kI64}) {
    for (const double bad : Doubles{0x1p20, -HUGE_VAL, NAN}) {
      EXPECT_FAILS(Sum(dtype, {Of({3}, {0, 0, bad}), Of({3}, {1, 1, 1})}).Read(), "not finite");
    }
  }
  EXPECT_FAILS(Sum(DType::kI64, std::vector(9, Of({1}, {1e6}))).Read(), "too large");
}

TEST_P(Update, AScaledTermIsDividedBeforeItIsRoundedOrChecked) {
  const float scale = 0x1p15;
  const auto sum_of = [&](double term) { return Sum(DType::kI64, {Of({2}, {1, term})}, &scale); };
  EXPECT_EQ(sum_of(0x1p30).Read().values(), (Doubles{0x1p-15, 0x1p15}));
  EXPECT_EQ(sum_of(0x1p-30).Read().values(), (Doubles{0x1p-15, 0}));
  EXPECT_EQ(sum_of(HUGE_VAL).status.as<int64_t>()[SummedGradient::kOverflow], 1);
  EXPECT_FAILS(sum_of(0x1p40).Read(), "too large");
}

TEST_P(Update, AddingAProductOrRowsDirectlyGivesTheBitsOfTwoSteps) {
  const float scale = 4;
  for (const auto& [tokens, dtype] :
       {std::pair{37, DType::kF32}, {530, DType::kF32}, {530, DType::kBF16}}) {
    const MatMulSizes sizes{.m = 45, .n = 131, .k = tokens, .transpose_a = true};
    const Owned a = Random({tokens, sizes.m}, 1, 1e-3, dtype);
    const Owned b = Random({tokens, sizes.n}, 2, 1e-3, dtype);
    const Owned ids({tokens}, DType::kI64);
    for (int i = 0; i < tokens; ++i)
      ids.as<int64_t>()[i] = 3 * static_cast<int64_t>(FoldKey(3, i) % 15);
    const Owned product({sizes.m, sizes.n});
    const Owned rows({sizes.m, sizes.n});
    Tested().matmul(sizes, a, b, {}, product);
    Tested().embedding_grad(b, ids, rows);
    for (const DType sum_type : {DType::kF32, DType::kI64}) {
      for (const bool rows_first : {false, true}) {
        const Sum expected(sum_type, {product, rows}, &scale);
        const Owned sum(product.extents, sum_type);
        const Owned status({3}, DType::kI64);
        RunOnThreads({sum, status}, [&] {
          Tested().fill(0, status);
          const Contribution how{0x1p20, true, &scale};
          if (rows_first) Tested().accumulate_rows(b, ids, how, {sum, status});
          Contribution of_product = how;
          of_product.fresh = !rows_first && tokens == 530;
          Tested().accumulate_product(sizes, a, b, of_product, {sum, status});
          if (!rows_first) Tested().accumulate_rows(b, ids, how, {sum, status});
        });
        EXPECT_TRUE(*sum.bytes == *expected.sum.bytes);
        EXPECT_THAT(status.values(), testing::ElementsAre(2, 0, 0));
      }
    }
  }
}

TEST_P(Update, ATermCanStandAloneOrBeLeftToTheCaller) {
  for (const DType dtype : {DType::kF32, DType::kI64}) {
    const Sum sum(dtype, {Of({3}, {1, 2, 3})});
    Tested().accumulate_gradient(Of({3}, {4, 5, 6}), {0x1p20, true, nullptr, true}, sum.view());
    Tested().begin_term(sum.view());
    EXPECT_EQ(sum.Read().values(), (Doubles{4, 5, 6}));
    EXPECT_EQ(sum.status.values(), (Doubles{2, 0, 0}));
    Tested().fill(0, sum.status);
    Tested().begin_term(sum.view());
    EXPECT_EQ(sum.sum.values(), (Doubles{0, 0, 0}));
  }
}

TEST_P(Update, NormKeepsSquaresThatWouldVanishOnTheGrid) {
  const Sum sum(DType::kI64, {Random({kSize}, 1, 1e-9)});
  const Owned total({ExactSum::kBins}, DType::kI64);
  const Owned norm({});
  RunOnThreads({total, norm}, [&] {
    Tested().fill(0, total);
    Tested().add_squares(sum.view(), nullptr, total);
    Tested().root_of_sum(total, norm);
  });
  double squares = 0;
  for (const double value : sum.Read().values()) squares += value * value;
  EXPECT_NEAR(norm.values()[0] / std::sqrt(squares), 1, kEpsilon);
}

TEST_P(Update, AdamWAndSgd) {
  const float rate = 0.125;
  const float scale = 0.5;
  const int64_t updates = 4;
  for (const DType dtype : {DType::kF32, DType::kI64}) {
    const Sum sum(dtype, {Random({kSize}, 1)});
    const UpdateInputs inputs{sum.view(), &rate, &scale, 0.1};
    const Owned start = Random({kSize}, 2);
    const Owned w({kSize});
    const Owned m({kSize});
    const Owned v({kSize});
    const auto reset = [&] {
      Tested().cast(start, w);
      Tested().fill(0.25, m);
      Tested().fill(0.5, v);
    };
    const Doubles gs = sum.Read().values();
    Doubles adam = start.values();
    Doubles sgd = adam;
    Doubles ms(kSize);
    Doubles vs(kSize);
    Doubles velocities(kSize);
    for (int64_t i = 0; i < kSize; ++i) {
      const double g = gs[i] * scale;
      ms[i] = 0.9 * 0.25 + 0.1 * g;
      vs[i] = 0.99 * 0.5 + 0.01 * g * g;
      adam[i] -= rate * (0.1 * adam[i] + ms[i] / (1 - std::pow(0.9, 5)) /
                                             (std::sqrt(vs[i] / (1 - std::pow(0.99, 5))) + 1e-3));
      velocities[i] = 0.75 * 0.25 + g + 0.1 * sgd[i];
      sgd[i] -= rate * velocities[i];
    }
    RunOnThreads({w, m, v}, [&] {
      reset();
      Tested().adamw(inputs, {0.9, 0.99, 1e-3, &updates}, w, m, v);
    });
    ExpectNear(w, adam, 4);
    ExpectNear(m, ms, 2);
    ExpectNear(v, vs, 2);
    RunOnThreads({w, m}, [&] {
      reset();
      Tested().sgd(inputs, 0.75, w, m);
    });
    ExpectNear(w, sgd, 4);
    ExpectNear(m, velocities, 4);
  }
}

TEST_P(Update, AnElementIsUpdatedAlikeInTheBodyAndInTheTail) {
  const float rate = 0.01;
  const int64_t updates = 0;
  const auto first_updated = [&](int64_t size) {
    const Sum sum(DType::kI64, {Random({size}, 1)});
    const Owned w = Random({size}, 2);
    Tested().adamw({sum.view(), &rate, &rate, 0.1}, {0.9, 0.99, 1e-8, &updates}, w,
                   Random({size}, 3), Of({size}, Doubles(size, 0.3)));
    return Doubles(w.as<float>(), w.as<float>() + 3);
  };
  EXPECT_EQ(first_updated(3), first_updated(64));
}

}  // namespace
}  // namespace lockstep::kernels
