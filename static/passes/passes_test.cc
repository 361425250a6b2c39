// The passes for one process, text in and text out.
#include "static/passes/passes.h"

#include "static/passes/cut_by_role.h"
#include "static/passes/testing.h"

namespace lockstep::ir {
namespace {

TEST(PassManager, NamesThePassThatBrokeARule) {
  EXPECT_FAILS(After([](StaticProgram& program) { program.instructions.clear(); }, R"(
input %x: f32[2]
%0: f32[2] = exp(%x)
output y = %0)"),
               "the pass 'tested': the output 'y': a value is used before it is computed");
}

TEST(DeadCode, KeepsOutputsAndWrites) {
  EXPECT_EQ(After(RemoveDeadCode, R"(
input %x: f32[2]
constant @s: f32[2]
%0: f32[2] = exp(%x)
%1: f32[2] = log(%0)
%2: f32[2] = sin(%x)
assign(!@s, %2)
%3: f32[2] = cos(%x)
output y = %3)"),
            R"(
input %x: f32[2]
constant @s: f32[2]
%0: f32[2] = sin(%x) forward
assign(!@s, %0) forward
%1: f32[2] = cos(%x) forward
output y = %1
)");
}

constexpr std::string_view kStep = R"(
input %x: f32[2]
gradient @exact: f32[2]
gradient @fast: f32[2]
gradient @status: i64[3]
accumulate_gradient(!@exact, !@status, %x, _) {terms=2, exact=1} backward
accumulate_gradient(!@fast, !@status, %x, _) {terms=1, exact=0} backward
%0: f32[2] = read_gradient(@exact, @status) optimize
)";

TEST(GradientMerge, WidensExactSumsAndUpdatesOnceAStep) {
  EXPECT_EQ(After(std::bind_front(MergeGradients, 4), kStep), R"(
micro_batches 4
input %x: f32[2]
gradient @exact: i64[2]
gradient @fast: f32[2]
gradient @status: i64[3]
accumulate_gradient(!@exact, !@status, %x, _) {terms=8, exact=1} backward
accumulate_gradient(!@fast, !@status, %x, _) {terms=4, exact=0} backward
%0: f32[2] = read_gradient(@exact, @status) optimize each_step
)");
}

TEST(GradientMerge, RefusesWorkThatMixesTheTwoFrequencies) {
  const auto merge = std::bind_front(MergeGradients, 2);
  EXPECT_FAILS(After(merge, absl::StrCat(kStep, "%1: f32[2] = exp(%x) optimize")),
               "reads a value of one micro-batch");
  EXPECT_FAILS(After(merge, absl::StrCat(kStep, "%1: f32[2] = exp(%0) forward")),
               "comes after the update");
}

TEST(Recompute, ClonesWhatBackwardNeedsOfARegionJustInTime) {
  EXPECT_EQ(After(RecomputeRegions, R"(
input %x: f32[2]
%0: f32[2] = exp(%x) forward region 0 in "block"
%1: f32[2] = sin(%0) forward region 0
%2: f32[2] = tanh(%1) forward region 0
%3: f32[2] = cos(%2) forward
%4: f32[2] = multiply(%3, %2) backward
%5: f32[2] = multiply(%4, %1) backward
%6: f32[2] = multiply(%5, %0) backward)"),
            R"(
input %x: f32[2]
%0: f32[2] = exp(%x) forward in "block"
%1: f32[2] = sin(%0) forward
%2: f32[2] = tanh(%1) forward
%3: f32[2] = cos(%2) forward
%4: f32[2] = multiply(%3, %2) backward
%5: f32[2] = exp(%x) backward recomputes %0 in "block"
%6: f32[2] = sin(%5) backward recomputes %1
%7: f32[2] = multiply(%4, %6) backward
%8: f32[2] = multiply(%7, %5) backward
)");
}

TEST(Recompute, ANestedRegionRunsOnceMoreAndChangedStateIsNotReadAgain) {
  EXPECT_EQ(After(RecomputeRegions, R"(
constant @s: f32[2]
%0: f32[2] = cos(@s) forward region 0
%1: f32[2] = exp(%0) forward region 0 region 1
%2: f32[2] = sin(%1) forward region 0 region 1
%3: f32[2] = tanh(%2) forward region 0
assign(!@s, %3) forward
%4: f32[2] = multiply(%2, %2) backward
%5: f32[2] = multiply(%4, %1) backward)"),
            R"(
constant @s: f32[2]
%0: f32[2] = cos(@s) forward
%1: f32[2] = exp(%0) forward
%2: f32[2] = sin(%1) forward
%3: f32[2] = tanh(%2) forward
assign(!@s, %3) forward
%4: f32[2] = exp(%0) backward recomputes %1
%5: f32[2] = sin(%4) backward recomputes %2
%6: f32[2] = multiply(%5, %5) backward
%7: f32[2] = exp(%0) backward recomputes %1
%8: f32[2] = multiply(%6, %7) backward
)");
}

TEST(CutByRole, GathersTheForwardPartAndSaysWhatEachPartTakes) {
  std::vector<Part> parts;
  EXPECT_EQ(After([&](StaticProgram& program) { parts = CutByRole(program); }, R"(
parameter @w: f32[2]
%0: f32[2] = exp(@w) forward
%1: f32[2] = cos(%0) backward
assign(!@w, %1) optimize
%2: f32[2] = sin(%0) forward
%3: f32[2] = tanh(@w) forward)"),
            R"(
parameter @w: f32[2]
%0: f32[2] = exp(@w) forward
%1: f32[2] = sin(%0) forward
%2: f32[2] = cos(%0) backward
assign(!@w, %2) optimize
%3: f32[2] = tanh(@w) forward
)");
  using testing::ElementsAre;
  using testing::FieldsAre;
  EXPECT_THAT(parts, ElementsAre(FieldsAre(Role::kForward, 0, 2, ElementsAre()),
                                 FieldsAre(Role::kBackward, 2, 3, ElementsAre(1)),
                                 FieldsAre(Role::kOptimize, 3, 4, ElementsAre(2)),
                                 FieldsAre(Role::kForward, 4, 5, ElementsAre())));
}

TEST(Cast, TheUpdateWritesTheCopyAndAnFp32ReaderKeepsTheWeight) {
  EXPECT_EQ(After(KeepWeightCopies, R"(
parameter @w: f32[2]
parameter @assigned: f32[2]
gradient @sum: f32[2]
gradient @status: i64[3]
constant @one: f32[]
%0: bf16[2] = cast_weight(@w) {dtype="bf16"} forward
%1: bf16[2] = cast_weight(@assigned) {dtype="bf16"} forward
%2: bf16[2] = add(%0, %1) forward
%3: f32[2] = exp(@w) forward
%4: bf16[2] = cast_weight(@w) {dtype="bf16"} backward recomputes %0
%5: bf16[2] = sin(%4) backward
sgd(@sum, @status, @one, @one, _, !@w, _, _) optimize
assign(!@assigned, %3) optimize)"),
            R"(
parameter @w: f32[2]
parameter @assigned: f32[2]
gradient @sum: f32[2]
gradient @status: i64[3]
constant @one: f32[]
copy @w.bf16: bf16[2]
%0: bf16[2] = cast_weight(@assigned) {dtype="bf16"} forward
%1: bf16[2] = add(@w.bf16, %0) forward
%2: f32[2] = exp(@w) forward
%3: bf16[2] = sin(@w.bf16) backward
sgd(@sum, @status, @one, @one, _, !@w, !@w.bf16, _) optimize
assign(!@assigned, %2) optimize
)");
}

TEST(Offload, StreamsOffloadedStateAPieceAtATime) {
  const std::string state = R"(
parameter @w: f32[1048580]
optimizer @v: f32[1048580] offloaded
gradient @sum: f32[1048580]
gradient @status: i64[3]
constant @one: f32[]
)";
  EXPECT_EQ(After(StreamOffloadedState,
                  state + "sgd(@sum, @status, @one, @one, _, !@w, _, !@v) optimize"),
            state + R"(%0: f32[1048576] = window(@sum) {start=0, count=1048576} optimize
%1: f32[1048576] = window(@w) {start=0, count=1048576} optimize
%2: f32[1048576] = fetch(@v) {start=0, count=1048576} optimize
sgd(%0, @status, @one, @one, _, !%1, _, !%2) optimize
store(!@v, %2) {start=0} optimize
%3: f32[4] = window(@sum) {start=1048576, count=4} optimize
%4: f32[4] = window(@w) {start=1048576, count=4} optimize
%5: f32[4] = fetch(@v) {start=1048576, count=4} optimize
sgd(%3, @status, @one, @one, _, !%4, _, !%5) optimize
store(!@v, %5) {start=1048576} optimize
)");
}

}  // namespace
}  // namespace lockstep::ir
