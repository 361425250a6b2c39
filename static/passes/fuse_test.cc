// The passes that join instructions, text in and text out.
#include "static/passes/passes.h"
#include "static/passes/testing.h"

namespace lockstep::ir {
namespace {

TEST(Fuse, JoinsDropoutTheResidualSumTheNormAndTheirCasts) {
  EXPECT_EQ(After(FuseNeighbours, R"(
input %key: i64[]
input %x: bf16[n,2]
input %stream: f32[n,2]
parameter @w: f32[2]
%0: bf16[n,2] = dropout(%x, %key) {rate=0.5, site=1, first=0}
%1: f32[n,2] = cast(%0) {dtype="f32"}
%2: f32[n,2] = add(%stream, %1)
%3: f32[n,2], %4: f32[n,2] = norm(%2, @w, _) {epsilon=0.5, centered=0}
%5: bf16[n,2] = cast(%3) {dtype="bf16"}
%6: bf16[n,2] = cast(%3) {dtype="bf16"}
%7: bf16[n,4] = concat(%5, %6) {axis=1}
output sum = %2
output y = %7)"),
            R"(
input %key: i64[]
input %x: bf16[n,2]
input %stream: f32[n,2]
parameter @w: f32[2]
%0: f32[n,2], %1: bf16[n,2], %2: f32[n,2] = residual_add(%x, %stream, %key, _, @w, _) {rate=0.5, site=1, converts_to="f32", epsilon=0.5, centered=0, dtype="bf16"} forward
%3: bf16[n,4] = concat(%1, %1) {axis=1} forward
output sum = %0
output y = %3
)");
}

TEST(Fuse, KeepsARoundingAValueWithTwoReadersAndCastsOfState) {
  constexpr std::string_view kProgram = R"(
input %x: f32[2]
constant @s: bf16[2]
%0: f32[2] = exp(%x) forward
%1: bf16[2] = cast(%0) {dtype="bf16"} forward
%2: f32[2] = cast(@s) {dtype="f32"} forward
assign(!@s, %1) forward
%3: f32[2] = add(%0, %2) forward
%4: bf16[2] = sin(%1) forward
%5: f32[2] = cast(%4) {dtype="f32"} forward
output a = %3
output b = %5
)";
  EXPECT_EQ(After(FuseNeighbours, kProgram), kProgram);
}

TEST(Fuse, JoinsANormsGradientsWithTheSumTheCastAndTheDropoutAfterThem) {
  EXPECT_EQ(After(FuseNeighbours, R"(
input %key: i64[]
input %dy: bf16[n,2]
input %x: f32[n,2]
input %stats: f32[n,2]
parameter @w: f32[2]
%0: f32[n,2] = cast(%dy) {dtype="f32"}
%1: f32[2] = norm_weight_grad(%0, %x, %stats)
%2: f32[2] = sum(%0) {shape=[2], dtype="f32"}
%3: f32[n,2] = norm_input_grad(%0, %x, %stats, @w) {centered=1}
%4: f32[n,2] = add(%x, %3)
%5: bf16[n,2] = cast(%4) {dtype="bf16"}
%6: bf16[n,2] = dropout(%5, %key) {rate=0.5, site=1, first=0}
output bias = %2
output branch = %6
output stream = %4
output weight = %1)"),
            R"(
input %key: i64[]
input %dy: bf16[n,2]
input %x: f32[n,2]
input %stats: f32[n,2]
parameter @w: f32[2]
%0: f32[n,2], %1: f32[2], %2: f32[2], %3: bf16[n,2] = norm_grad(%dy, %x, %stats, @w, %x, %key, _) {centered=1, bias=1, weight=1, rate=0.5, converts_to="f32", site=1, branch="bf16"} forward
output bias = %2
output branch = %3
output stream = %0
output weight = %1
)");
}

TEST(Fuse, LeavesAJointProjectionWholeUnlessAnotherOpReadsAPart) {
  const std::string program = R"(
input %x: f32[1,n,3,2]
%0: f32[1,n,1,2], %1: f32[1,n,1,2], %2: f32[1,n,1,2] = split(%x) {axis=2, lengths=[1,1,1]} forward
%3: f32[1,n,1,2], %4: f32[1,1,n,2] = attention(%0, %1, %2, _, _, _) {causal=1, rate=0.0} forward
output y = %3
)";
  EXPECT_THAT(After(FuseNeighbours, program),
              testing::HasSubstr("= attention(%x, %x, %x, _, _, _) {causal=1, rate=0.0, joint=1}"));
  EXPECT_THAT(After(FuseNeighbours, program + "output z = %1\n"), testing::HasSubstr("split(%x)"));
}

TEST(FreshSums, MarksOnlyAProductThatComesFirstAfterItsSumWasCleared) {
  const std::string program = R"(
input %x: f32[2,2]
gradient @sum: f32[2,2]
gradient @status: i64[3]
accumulate_product(!@sum, !@status, %x, _, %x) {terms=2, exact=1} backward
accumulate_product(!@sum, !@status, %x, _, %x) {terms=2, exact=1} backward
)";
  EXPECT_EQ(After(MarkFreshSums, program), program);
  EXPECT_THAT(After(MarkFreshSums, program + "clear_gradient(!@status) optimize\n"),
              testing::ContainsRegex("fresh=1. backward\n[^\n]*exact=1. backward\nclear"));
}

TEST(JoinProducts, JoinsLayersOnOneInputUpToTheNextOtherProduct) {
  EXPECT_EQ(After(JoinProducts, R"(
input %x: bf16[2,2]
copy @q: bf16[2,2]
copy @k: bf16[1,2]
copy @bias: bf16[1]
%0: bf16[2,2] = linear(%x, @q, _) {out_in=1}
%1: bf16[2,2] = sin(%0)
%2: bf16[2,1] = linear(%x, @k, @bias) {out_in=1}
%3: bf16[2,2] = linear(%x, %1, _) {out_in=1}
%4: bf16[2,2] = linear(%x, @q, _) {out_in=1})"),
            R"(
input %x: bf16[2,2]
copy @q: bf16[2,2]
copy @k: bf16[1,2]
copy @bias: bf16[1]
%0: bf16[2,2], %1: bf16[2,1] = linears(%x, @q, _, @k, @bias, _, _) {out_in=1} forward
%2: bf16[2,2] = sin(%0) forward
%3: bf16[2,2] = linear(%x, %2, _) {out_in=1} forward
%4: bf16[2,2] = linear(%x, @q, _) {out_in=1} forward
)");
}

}  // namespace
}  // namespace lockstep::ir
