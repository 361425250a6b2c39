// The pass that leaves a rank its stages, and the verifier's rules for stages.
#include "static/passes/passes.h"
#include "static/passes/testing.h"

namespace lockstep::ir {
namespace {

// %0 also skips stage 1.
constexpr std::string_view kThreeStages = R"(
input %x: f32[n]
%0: f32[n] = exp(%x) forward
%1: f32[n] = sin(%0) forward stage 1 region 0
%2: f32[n] = tanh(%1) forward stage 1 region 0
%3: f32[n] = add(%2, %0) forward stage 2
%4: f32[n] = cos(%3) backward stage 2
%5: f32[n] = subtract(%4, %0) backward stage 1
%6: f32[n] = multiply(%4, %1) backward stage 1
%7: f32[n] = multiply(%6, %0) backward
output loss = %3)";

std::string OnRank(int rank, bool defers) {
  return After(
      [&](StaticProgram& program) {
        RecomputeRegions(program);
        KeepStages({rank, 3, 3, defers}, program);
      },
      kThreeStages);
}

TEST(KeepStages, AValueGoesOnceAndStraightToEachRankThatReadsIt) {
  EXPECT_EQ(OnRank(0, false), R"(
input %x: f32[n]
%0: f32[n] = exp(%x) forward
send(%0) {id=0, rank=1} forward
send(%0) {id=1, rank=2} forward
%1: f32[n] = receive() {id=6, stage=1, backward=1, dtype="f32", shape=[n]} backward
%2: f32[n] = multiply(%1, %0) backward
%3: f32[n] = receive() {id=3, stage=2, backward=0, dtype="f32", shape=[n]} forward stage 3
output loss = %3
)");
}

TEST(KeepStages, RecomputeReusesWhatWasReceivedAndWhatNoStageAwaitsIsDeferred) {
  EXPECT_EQ(OnRank(1, true), R"(
input %x: f32[n]
%0: f32[n] = receive() {id=0, stage=0, backward=0, dtype="f32", shape=[n]} forward stage 1
%1: f32[n] = sin(%0) forward stage 1
%2: f32[n] = tanh(%1) forward stage 1
send(%2) {id=2, rank=2} forward stage 1
%3: f32[n] = sin(%0) backward stage 1 recomputes %1
%4: f32[n] = receive() {id=5, stage=2, backward=1, dtype="f32", shape=[n]} backward stage 1
%5: f32[n] = multiply(%4, %3) backward stage 1
send(%5) {id=6, rank=0} backward stage 1
%6: f32[n] = subtract(%4, %0) backward deferred stage 1
%7: f32[n] = receive() {id=4, stage=2, backward=0, dtype="f32", shape=[n]} forward stage 3
output loss = %7
)");
}

TEST(Stages, EachBrokenRuleIsNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {"%2: f32[2] = sin(%0) forward stage 1 recomputes %1", "must have the backward role"},
      {"%2: f32[2] = exp(%x) backward stage 1 recomputes %0", "must stay in its stage"},
      {"%2: f32[2] = sin(%0) backward stage 2", "that its stage never received"},
      {"%2: f32[2] = sin(%1) forward", "cannot read from a later stage"}};
  for (const auto& [line, message] : cases) {
    EXPECT_FAILS(
        After([](StaticProgram&) {},
              absl::StrCat(
                  "input %x: f32[2]\n%0: f32[2] = exp(%x)\n%1: f32[2] = sin(%0) forward stage 1\n",
                  line)),
        message);
  }
}

}  // namespace
}  // namespace lockstep::ir
