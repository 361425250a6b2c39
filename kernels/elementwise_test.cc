// Elementwise, movement, indexing and reduction kernels against scalar fp64.
#include <map>
#include <numbers>

#include "kernels/testing.h"

namespace lockstep::kernels {
namespace {

ON_EACH_BACKEND(Elementwise);

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double Gelu(double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }
double GeluTanh(double x) {
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}
double Silu(double x) { return x * Sigmoid(x); }
double Slope(double (*f)(double), double x) { return (f(x + 1e-5) - f(x - 1e-5)) / 2e-5; }

TEST_P(Elementwise, Unary) {
  const std::map<Unary, double (*)(double)> references = {
      {Unary::kAbs, std::fabs},
      {Unary::kSign, [](double x) { return x > 0 ? 1 : (x < 0 ? -1 : x); }},
      {Unary::kExp, [](double x) { return x > 89 ? INFINITY : std::exp(x); }},
      {Unary::kLog, std::log},
      {Unary::kSqrt, std::sqrt},
      {Unary::kSin, std::sin},
      {Unary::kCos, std::cos},
      {Unary::kTanh, std::tanh},
      {Unary::kSigmoid, Sigmoid},
      {Unary::kRelu, [](double x) { return x < 0 ? 0 : x; }},
      {Unary::kGelu, Gelu},
      {Unary::kGeluTanh, GeluTanh},
      {Unary::kSilu, Silu}};
  for (const DType dtype : kFloatTypes) {
    Doubles values = Random({17001}, 1, 2).values();
    values.insert(values.end(), {0, NAN, 200, -200, 60000, -60000});
    if (dtype == DType::kF32) values.insert(values.end(), {1e30, -1e30, INFINITY, 88.5});
    const Owned x = Of({static_cast<int64_t>(values.size())}, values, dtype);
    for (const auto& [kind, reference] : references) {
      SCOPED_TRACE(static_cast<int>(kind));
      const Owned y(x.extents, dtype);
      RunOnThreads({y}, [&] { Tested().unary(kind, x, y); });
      Doubles expected = x.values();
      for (double& value : expected) value = reference(value);
      ExpectNear(y, expected, 6);
    }
  }
}

TEST_P(Elementwise, BinaryBroadcasts) {
  const std::map<Binary, double (*)(double, double)> references = {
      {Binary::kAdd, [](double a, double b) { return a + b; }},
      {Binary::kSubtract, [](double a, double b) { return a - b; }},
      {Binary::kMultiply, [](double a, double b) { return a * b; }},
      {Binary::kMaximum, std::fmax},
      {Binary::kMinimum, std::fmin},
      {Binary::kDivide, [](double a, double b) { return a / b; }},
      {Binary::kPower, std::pow},
      {Binary::kReluGrad, [](double a, double b) { return b > 0 ? a : 0; }},
      {Binary::kGeluGrad, [](double a, double b) { return a * Slope(Gelu, b); }},
      {Binary::kGeluTanhGrad, [](double a, double b) { return a * Slope(GeluTanh, b); }},
      {Binary::kSiluGrad, [](double a, double b) { return a * Slope(Silu, b); }},
      {Binary::kEqual, [](double a, double b) -> double { return a == b; }},
      {Binary::kLess, [](double a, double b) -> double { return a < b; }},
      {Binary::kLessEqual, [](double a, double b) -> double { return a <= b; }}};
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kI64}) {
    for (const int64_t b_columns : {1, 1031}) {
      const Owned a = Random({5, 1, 1031}, 1, 2, dtype);
      const Owned b = Random({3, b_columns}, 2, 2, dtype);
      const Doubles as = a.values();
      const Doubles bs = b.values();
      for (const auto& [kind, reference] : references) {
        const bool compares = kind >= Binary::kEqual;
        if (dtype == DType::kI64 && !compares && kind >= Binary::kDivide) continue;
        SCOPED_TRACE(static_cast<int>(kind));
        const Owned y({5, 3, 1031}, compares ? DType::kBool : dtype);
        RunOnThreads({y}, [&] { Tested().binary(kind, a, b, y); });
        Doubles expected(y.size());
        for (int64_t i = 0; i < expected.size(); ++i) {
          expected[i] = reference(as[i / 3093 * 1031 + i % 1031],
                                  bs[i / 1031 % 3 * b_columns + i % 1031 % b_columns]);
        }
        ExpectNear(y, expected, 100);
      }
    }
  }
}

TEST_P(Elementwise, CastsRoundToNearestEvenAndKeepWhatIsNotFinite) {
  ExpectNear(Of({3}, {1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-8 + 0x1p-20}, DType::kBF16).To(DType::kF32),
             {1, 1 + 0x1p-6, 1 + 0x1p-7}, 0);
  ExpectNear(Of({5}, {1 + 0x1p-11, 1 + 0x3p-11, 0x1p-24, 70000, NAN}, DType::kF16).To(DType::kF32),
             {1, 1 + 0x1p-9, 0x1p-24, INFINITY, NAN}, 0);
  ExpectNear(Of({4}, {-1.9, 2.9, NAN, 1e30}, DType::kI64), {-1, 2, 0, 0x1p63}, 0);
  ExpectNear(Of({3}, {0, 0.1, -2}, DType::kBool), {0, 1, 1}, 0);
}

TEST_P(Elementwise, FillIotaWhereAndCopy) {
  const Owned iota({2, 3}, DType::kI64);
  Tested().iota(iota);
  const Owned seven({}, DType::kI64);
  Tested().fill(7, seven);
  const Owned picked({2, 3}, DType::kI64);
  Tested().where(Of({3}, {1, 0, 1}, DType::kBool), iota, seven, picked);
  ExpectNear(picked, {0, 7, 2, 3, 7, 5}, 0);
  const Owned transposed({2, 2}, DType::kI64);
  Tested().copy({2, 2}, iota, {1, {1, 3}}, transposed, DenseLayout({2, 2}));
  ExpectNear(transposed, {1, 4, 2, 5}, 0);
}

// Rows of whole packs, at aligned addresses. A store that is too wide leaves the array.
TEST_P(Elementwise, MovesOnlyTheBytesOfItsRowsInEachDType) {
  for (const DType dtype : {DType::kBool, DType::kBF16, DType::kF32, DType::kI64}) {
    const Owned x = Random({3, 1, 8}, 1, 2).To(DType::kI64).To(dtype);
    const Owned rows({3, 8}, dtype);
    RunOnThreads({rows}, [&] { Tested().embedding(x, Of({3}, {0, 1, 2}, DType::kI64), rows); });
    EXPECT_TRUE(*rows.bytes == *x.bytes) << NameOf(dtype);
    const Owned spread({3, 2, 8}, dtype);
    RunOnThreads({spread}, [&] {
      Tested().copy({3, 2, 8}, x, {0, {8, 0, 1}}, spread, DenseLayout(spread.extents));
    });
    RunOnThreads({rows}, [&] { Tested().copy({3, 8}, spread, {8, {16, 1}}, rows, {0, {8, 1}}); });
    EXPECT_TRUE(*rows.bytes == *x.bytes) << NameOf(dtype);
  }
}

TEST_P(Elementwise, AnEmbeddingsGradientSumsRareAndFrequentIds) {
  for (const int64_t tokens : {1, 64, 65, 1100}) {
    const Owned ids({tokens}, DType::kI64);
    const Owned dy = Random({tokens, 9}, 1, 50).To(DType::kI64).To(DType::kF32);
    Doubles sums(size_t{40} * 9);
    for (int64_t i = 0; i < tokens; ++i) {
      const auto id = ids.as<int64_t>()[i] =
          i % 3 == 1 ? static_cast<int64_t>(FoldKey(2, i) % 40) : 7;
      for (int64_t j = 0; j < 9; ++j) sums[id * 9 + j] += dy.as<float>()[i * 9 + j];
    }
    const Owned dtable({40, 9});
    Tested().embedding_grad(dy, ids, dtable);
    ExpectNear(dtable, sums, 0);
  }
}

TEST_P(Elementwise, ReducesEverySetOfAxes) {
  const Extents shape = {67, 3, 1, 2, 37};
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kI64}) {
    const Owned x = Random(shape, 1, 2, dtype);
    const Doubles values = x.values();
    for (int axes = 0; axes < 32; ++axes) {
      Extents kept = shape;
      for (int axis = 0; axis < 5; ++axis) kept[axis] = (axes >> axis & 1) != 0 ? 1 : shape[axis];
      const Layout layout = BroadcastLayout(kept, shape);
      Doubles sums(NumElements(kept));
      Doubles tops(sums.size(), -HUGE_VAL);
      for (int64_t i = 0; i < values.size(); ++i) {
        int64_t at = 0;
        for (int64_t axis = 4, rest = i; axis >= 0; rest /= shape[axis--]) {
          at += rest % shape[axis] * layout.strides[axis];
        }
        sums[at] += values[i];
        tops[at] = std::max(tops[at], values[i]);
      }
      const Owned y(kept, dtype);
      RunOnThreads({y}, [&] { Tested().reduce(Reduction::kSum, x, kept, y); });
      ExpectNear(y, sums, 30 * std::sqrt(values.size() / sums.size()));
      if (dtype == DType::kI64) continue;
      RunOnThreads({y}, [&] { Tested().reduce(Reduction::kMax, x, kept, y); });
      ExpectNear(y, tops, 0);
    }
  }
  const Owned index({2}, DType::kI64);
  Tested().arg_max(Of({2, 3}, {1, 5, 5, -1, -2, -3}), index);
  ExpectNear(index, {1, 0}, 0);
}

TEST_P(Elementwise, ReducesLongAxes) {
  constexpr int64_t kLength = 33001;
  for (const DType dtype : {DType::kF32, DType::kI64}) {
    for (const bool down : {false, true}) {
      Doubles values(3 * kLength);
      Doubles sums(3);
      for (int64_t i = 0; i < values.size(); ++i)
        sums[down ? i % 3 : i / kLength] += values[i] = static_cast<double>(FoldKey(1, i) % 9);
      const Owned x = Of(down ? Extents{kLength, 3} : Extents{3, kLength}, values, dtype);
      const Owned y(down ? Extents{1, 3} : Extents{3, 1}, dtype);
      RunOnThreads({y}, [&] { Tested().reduce(Reduction::kSum, x, y.extents, y); });
      ExpectNear(y, sums, 0);
    }
  }
  Doubles row(kLength);
  row[20000] = row[29001] = 2;
  const Owned index({1}, DType::kI64);
  Tested().arg_max(Of({1, kLength}, row), index);
  ExpectNear(index, {20000}, 0);
}

TEST_P(Elementwise, FetchesStoresAndChecks) {
  const Owned whole = Of({5}, {1, 2, 3, 4, 5}, DType::kBF16);
  const Owned piece({2}, DType::kBF16);
  Tested().fetch(whole, 1, piece);
  Tested().store(piece, 3, whole);
  ExpectNear(whole, {1, 2, 3, 2, 3}, 0);
  Tested().check(Of({}, {1}, DType::kBool), "never");
  EXPECT_FAILS(Tested().check(Of({}, {0}, DType::kBool), "it does not hold"), "it does not hold");
}

TEST_P(Elementwise, EmbeddingAndGatherAgreeWithIndexing) {
  constexpr int64_t kRows = 301;
  constexpr int64_t kWidth = 83;
  constexpr int64_t kTokens = 500;
  Doubles id_values(kTokens);
  Doubles index_values;
  for (int64_t i = 0; i < kTokens; ++i) {
    id_values[i] = static_cast<double>(FoldKey(1, i) % kRows);
    index_values.insert(index_values.end(), kWidth, id_values[i]);
  }
  const Owned ids = Of({kTokens}, id_values, DType::kI64);
  const Owned index = Of({kTokens, kWidth}, index_values, DType::kI64);
  for (const DType dtype : kFloatTypes) {
    const Owned table = Random({kRows, kWidth}, 2, 1, dtype);
    const Owned dy = Random({kTokens, kWidth}, 3, 1, dtype);
    const Doubles entries = table.values();
    const Doubles upstream = dy.values();
    Doubles rows(dy.size());
    Doubles sums(table.size());
    for (int64_t i = 0; i < rows.size(); ++i) {
      const int64_t at = static_cast<int64_t>(index_values[i]) * kWidth + i % kWidth;
      rows[i] = entries[at];
      sums[at] += upstream[i];
    }
    const Owned y(dy.extents, dtype);
    const Owned dtable(table.extents);
    for (const bool gather : {false, true}) {
      RunOnThreads({y, dtable}, [&] {
        gather ? Tested().gather(table, index, 0, y) : Tested().embedding(table, ids, y);
        gather ? Tested().gather_grad(dy, index, 0, dtable)
               : Tested().embedding_grad(dy, ids, dtable);
      });
      ExpectNear(y, rows, 0);
      ExpectNear(dtable, sums, 16);
    }
  }
  EXPECT_FAILS(Tested().embedding(Random({3, 2}, 1), Of({1}, {3}, DType::kI64), Owned({1, 2})),
               "the id 3 is out of range");
}

}  // namespace
}  // namespace lockstep::kernels
