#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <set>
#include <thread>

#include "core/error.h"
#include "core/math/exact_sum.h"
#include "core/math/random.h"
#include "core/memory/buffer.h"
#include "core/shape.h"
#include "core/testing.h"
#include "core/text.h"
#include "core/threads.h"

namespace lockstep {
namespace {

TEST(Dim, IsAPolynomial) {
  const Dim batch = Dim::Named("batch");
  const Dim seq = Dim::Named("seq");
  EXPECT_EQ(batch * (seq - 1) + batch, seq * batch);
  EXPECT_EQ(seq - seq, 0);
  EXPECT_NE(seq, 0);
  EXPECT_EQ((batch * (seq - 1) * 3).Evaluate({{"batch", 2}, {"seq", 5}}), 24);
  EXPECT_EQ((batch * (seq - 1) * 6).DivideExactly(batch * 2), seq * 3 - 3);
  EXPECT_EQ((batch * 6).DivideExactly(seq), std::nullopt);
  EXPECT_FAILS(seq.value(), "'seq' has no value while tracing");
  EXPECT_FAILS(Dim(int64_t{1} << 40) * (int64_t{1} << 40), "overflows");
}

TEST(Dim, ParsesWhatItPrints) {
  for (const char* text :
       {"0", "-3", "seq", "seq-1", "-seq+4", "2*batch*seq-batch+7", "3*seq/4/2"}) {
    EXPECT_EQ(Dim::Parse(text).ToString(), text);
  }
  for (const char* text : {"", "a+", "2x", "a**b", "a/0", "a/b", "4/2"})
    EXPECT_THROW(Dim::Parse(text), Error) << text;
}

TEST(Dim, RoundsAShareOfALengthUp) {
  EXPECT_EQ(Dim::Parse("3*seq/4").Evaluate({{"seq", 9}}), 9);
  EXPECT_EQ(Dim::Parse("seq/2/2").Evaluate({{"seq", 8}}), 2);
  EXPECT_EQ(Dim::Parse("seq/4").name(), std::nullopt);
}

TEST(Buffer, LiveBuffersNeverOverlap) {
  std::vector<Buffer> buffers(32);
  for (int i = 0; i < 1000; ++i) {
    const int slot = static_cast<int>(FoldKey(1, i) % buffers.size());
    Buffer& buffer = buffers[slot];
    for (int64_t at = 0; at < buffer.size(); at += 1021) {
      ASSERT_EQ(static_cast<int>(buffer.data()[at]), slot);
    }
    buffer = Buffer(static_cast<int64_t>(FoldKey(2, i) % (1 << (8 + i % 16))));
    ASSERT_EQ(reinterpret_cast<uintptr_t>(buffer.data()) % kBufferAlignment, 0);
    std::memset(buffer.data(), slot, buffer.size());
  }
  EXPECT_FAILS(Buffer(int64_t{1} << 55), "out of memory");
}

TEST(Threads, RunEachTaskOnceAlsoNestedAndConcurrently) {
  for (const int threads : {1, 2, 5}) {
    SetThreadCount(threads);
    std::vector<std::atomic<int>> runs(700);
    const auto run_all = [&] {
      ParallelTasks(7, [&](int64_t i) {
        ParallelFor(100, 1 << 20, [&](int64_t begin, int64_t end) {
          for (int64_t j = begin; j < end; ++j) ++runs[i * 100 + j];
        });
      });
    };
    std::thread other(run_all);
    run_all();
    other.join();
    EXPECT_TRUE(std::ranges::all_of(runs, [](const auto& count) { return count == 2; }));
    EXPECT_FAILS(ParallelTasks(4, [](int64_t i) { Require(i != 1, "task one"); }), "task one");
  }
}

TEST(ExactSum, LosesNothingInAnyOrder) {
  std::vector<double> terms = {-1e300, -0.75, 0x1p-1074, -0x1p-1074, 1e-20, 0.75, 1e300};
  std::ranges::sort(terms);
  do {
    ExactSum halves[2];
    for (size_t i = 0; i < terms.size(); ++i) halves[i % 2].Add(-terms[i]);
    halves[0].Merge(halves[1]);
    ASSERT_EQ(halves[0].Value(), -1e-20);
  } while (std::ranges::next_permutation(terms).found);
  ExactSum sum;
  sum.Add(1.7e308);
  EXPECT_EQ(sum.Value(), 1.7e308);
  sum.Add(INFINITY);
  EXPECT_EQ(sum.Value(), INFINITY);
  sum.Add(-HUGE_VAL);
  EXPECT_TRUE(std::isnan(sum.Value()));
}

TEST(Random, NormalHasTheRightMoments) {
  constexpr int kCount = 400000;
  double moments[5] = {};
  for (int i = 0; i < kCount; ++i) {
    for (int power = 1; power <= 4; ++power) moments[power] += std::pow(NormalAt(7, i), power);
  }
  EXPECT_NEAR(moments[1] / kCount, 0, 0.007);
  EXPECT_NEAR(moments[2] / kCount, 1, 0.01);
  EXPECT_NEAR(moments[4] / kCount, 3, 0.07);
}

TEST(Random, NormalFollowsItsDistributionIntoTheTails) {
  constexpr int kCount = 3000000;
  const std::vector<double> edges = {-4, -3.7, -3, -2, -1, -0.1, 0, 0.1, 0.5, 1.5, 2.5, 3.5, 3.8};
  std::vector<double> values(kCount);
  for (int i = 0; i < kCount; ++i) values[i] = NormalAt(11, i);
  for (const double edge : edges) {
    const double p = std::erfc(-edge / std::sqrt(2)) / 2;
    EXPECT_NEAR(
        std::count_if(values.data(), values.data() + kCount, [&](double x) { return x < edge; }),
        p * kCount, 4 * std::sqrt(p * (1 - p) * kCount))
        << edge;
  }
}

TEST(Random, RowBitsOfNeighboursAreIndependent) {
  constexpr int kSide = 512;
  const auto bit = [](int row, int column) { return RowBits(FoldKey(3, row), column) >> 31; };
  for (const auto& [down, right] : {std::pair{0, 1}, {0, 2}, {0, 16}, {0, 256}, {1, 0}, {1, 1}}) {
    int equal = 0;
    for (int i = 0; i < kSide * kSide; ++i) {
      equal += bit(i / kSide, i % kSide) == bit(i / kSide + down, i % kSide + right);
    }
    EXPECT_NEAR(equal, kSide * kSide / 2.0, 2 * kSide);  // Four standard deviations.
  }
}

TEST(Random, PermuteIndexIsAPermutationThatDependsOnTheKey) {
  for (const int64_t count : {1, 2, 3, 16, 17, 1000}) {
    std::set<int64_t> seen;
    for (int64_t i = 0; i < count; ++i) seen.insert(PermuteIndex(5, i, count));
    EXPECT_EQ(seen.size(), count);
    EXPECT_EQ(*seen.rbegin(), count - 1);
  }
  int same = 0;
  for (int i = 0; i < 1000; ++i) {
    same += PermuteIndex(FoldKey(0, 1), i, 1000) == PermuteIndex(FoldKey(0, 2), i, 1000);
  }
  EXPECT_LT(same, 10);
}

TEST(Error, KeepsItsKindThroughContextsAndStatuses) {
  using enum ErrorKind;
  using Code = absl::StatusCode;
  for (const auto& [kind, code] : {std::pair{kInvalidArgument, Code::kInvalidArgument},
                                   {kDeadlineExceeded, Code::kDeadlineExceeded},
                                   {kNotFound, Code::kNotFound},
                                   {kPermissionDenied, Code::kPermissionDenied},
                                   {kResourceExhausted, Code::kResourceExhausted},
                                   {kFailedPrecondition, Code::kFailedPrecondition},
                                   {kUnimplemented, Code::kUnimplemented},
                                   {kInternal, Code::kInternal},
                                   {kUnavailable, Code::kUnavailable},
                                   {kDataLoss, Code::kDataLoss}}) {
    const absl::Status inner = CatchErrors([&] { Require(false, kind, "it is ", 1); });
    EXPECT_EQ(CatchErrors([&] { WithContext("x", [&] { OrThrow(inner); }); }),
              absl::Status(code, "x: it is 1"));
  }
  EXPECT_EQ(CatchErrors([] { Fail("plain"); }), absl::InvalidArgumentError("plain"));
  EXPECT_EQ(KindOfErrno(EACCES), kPermissionDenied);
  EXPECT_EQ(KindOfErrno(ENOSPC), kResourceExhausted);
}

TEST(Text, AHintIsGivenOnlyWhenItIsNear) {
  const std::vector<std::string> words = {"seed", "learning_rate", "train_batch_size"};
  EXPECT_EQ(DidYouMean("lerning_rat", words), "; did you mean 'learning_rate'?");
  EXPECT_EQ(DidYouMean("batch", words, "--", ""), "; did you mean --train_batch_size?");
  EXPECT_EQ(DidYouMean("report_to", words), "");
}

}  // namespace
}  // namespace lockstep
