// Norms, softmax, cross-entropy and dropout against scalar fp64.
#include "kernels/testing.h"

namespace lockstep::kernels {
namespace {

ON_EACH_BACKEND(Rows);

constexpr int64_t kRows = 69;
constexpr int64_t kWidths[] = {1, 7, 33, 1031, 2061};

void CheckNorm(int64_t n, bool centered, DType dtype) {
  const Owned x = Random({kRows, n}, 1, 2, dtype);
  const Owned weight = Random({n}, 2, 1, dtype);
  const Owned bias = Random({n}, 3, 1, dtype);
  const Owned dy = Random({kRows, n}, 4, 1, dtype);
  const Owned y(x.extents, dtype);
  const Owned dx(x.extents, dtype);
  const Owned stats({kRows, 2});
  const Owned dweight({n});
  RunOnThreads({y, dx, dweight}, [&] {
    Tested().norm(x, {weight, centered ? Array(bias) : Array(), 0.25, centered}, y, stats);
    Tested().norm_input_grad(dy, x, weight, stats, centered, {}, dx);
    Tested().norm_weight_grad(dy, x, stats, dweight);
  });
  const Doubles xs = x.values();
  const Doubles ws = weight.values();
  const Doubles bs = bias.values();
  const Doubles dys = dy.values();
  Doubles ys(xs.size());
  Doubles dxs(xs.size());
  Doubles dws(n);
  for (int64_t row = 0; row < xs.size(); row += n) {
    const auto mean_of = [&](const auto& term) {
      double sum = 0;
      for (int64_t i = 0; i < n; ++i) sum += term(i);
      return sum / static_cast<double>(n);
    };
    const double mean = centered ? mean_of([&](int64_t i) { return xs[row + i]; }) : 0;
    const double deviation =
        std::sqrt(0.25 + mean_of([&](int64_t i) { return std::pow(xs[row + i] - mean, 2); }));
    const auto unit = [&](int64_t i) { return (xs[row + i] - mean) / deviation; };
    const auto dunit = [&](int64_t i) { return dys[row + i] * ws[i]; };
    const double shift = centered ? mean_of(dunit) : 0;
    const double along = mean_of([&](int64_t i) { return dunit(i) * unit(i); });
    for (int64_t i = 0; i < n; ++i) {
      ys[row + i] = unit(i) * ws[i] + (centered ? bs[i] : 0);
      dxs[row + i] = (dunit(i) - shift - unit(i) * along) / deviation;
      dws[i] += dys[row + i] * unit(i);
    }
  }
  ExpectNear(y, ys, 16);
  ExpectNear(dx, dxs, 16);
  ExpectNear(dweight, dws, 128);
}

TEST_P(Rows, Norms) {
  for (const int64_t n : kWidths) {
    for (int variant = 0; variant < 6; ++variant) {
      CheckNorm(n, variant % 2 == 0, kFloatTypes[variant / 2]);
    }
  }
}

TEST_P(Rows, SoftmaxAndCrossEntropy) {
  for (const int64_t n : kWidths) {
    for (const DType dtype : kFloatTypes) {
      Doubles values = Random({kRows, n}, 1, 3).values();
      for (double& value : values) value -= 200;  // Only the shift keeps e^x above zero.
      const Owned x = Of({kRows, n}, values, dtype);
      const Owned dloss = Random({kRows}, 2);
      values = x.values();
      Doubles labels(kRows);
      Doubles probabilities(values.size());
      Doubles logs(values.size());
      Doubles dlogits(values.size());
      Doubles losses(kRows);
      for (int64_t row = 0; row < kRows; ++row) {
        const int64_t label = row % 5 == 0 ? kIgnoredLabel : row * 31 % n;
        labels[row] = static_cast<double>(label);
        double sum = 0;
        for (int64_t i = 0; i < n; ++i) sum += std::exp(values[row * n + i]);
        for (int64_t i = 0, at = row * n; i < n; ++i, ++at) {
          logs[at] = values[at] - std::log(sum);
          probabilities[at] = std::exp(logs[at]);
          if (label == i) losses[row] = -logs[at];
          if (label >= 0) dlogits[at] = dloss.as<float>()[row] * (probabilities[at] - (label == i));
        }
      }
      const Owned y(x.extents, dtype);
      const Owned log_y(x.extents, dtype);
      const Owned dx(x.extents, dtype);
      const Owned loss({kRows});
      const Owned log_sum({kRows, 2});
      const Owned label_array = Of({kRows}, labels, DType::kI64);
      RunOnThreads({y, log_y, loss, dx}, [&] {
        Tested().softmax(x, false, y);
        Tested().softmax(x, true, log_y);
        Tested().cross_entropy(x, label_array, loss, log_sum);
        Tested().cross_entropy_grad(dloss, x, label_array, log_sum, dx);
      });
      ExpectNear(y, probabilities, 4);
      ExpectNear(log_y, logs, 8);
      ExpectNear(loss, losses, 8);
      ExpectNear(dx, dlogits, 8);
    }
  }
}

TEST_P(Rows, SoftmaxOfMaskedEntriesIsZero) {
  const Owned y({2, 2});
  Tested().softmax(Of({2, 2}, {-HUGE_VAL, -HUGE_VAL, -HUGE_VAL, 3}), false, y);
  ExpectNear(y, {0, 0, 0, 1}, 0);
}

TEST_P(Rows, ALabelOutOfRangeIsAnError) {
  EXPECT_FAILS(Tested().cross_entropy(Random({2, 3}, 1), Of({2}, {0, 3}, DType::kI64), Owned({2}),
                                      Owned({2, 2})),
               "the label 3 is out of range: it must be from 0 to 2");
}

TEST_P(Rows, DropoutFollowsTheScalarGenerator) {
  const int64_t step_key = 11;
  for (const int64_t n : kWidths) {
    for (const DType dtype : kFloatTypes) {
      const Owned x = Random({3, 23, n}, 1, 1, dtype);
      const Owned y(x.extents, dtype);
      RunOnThreads({y}, [&] { Tested().dropout(x, {0.25, &step_key, 5, 3}, y); });
      Doubles expected = x.values();
      for (int64_t i = 0; i < expected.size(); ++i) {
        const uint64_t key = FoldKey(FoldKey(FoldKey(step_key, 5), i / n / 23), i / n % 23);
        expected[i] *= RowBits(key, 3 + i % n) < 0x40000000 ? 0 : 4.0 / 3;
      }
      ExpectNear(y, expected, 2);
    }
  }
}

}  // namespace
}  // namespace lockstep::kernels
