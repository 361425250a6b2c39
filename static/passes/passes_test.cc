// Each pass, text in and text out.
#include "core/testing.h"
#include "static/pass_manager.h"
#include "static/passes/dead_code.h"
#include "static/passes/gradient_merge.h"
#include "static/text.h"

namespace lockstep::ir {
namespace {

std::string After(const std::function<void(Program&)>& pass, std::string_view text) {
  Program program = OrThrow(Parse(text));
  OrThrow(RunPasses({{"tested", pass}}, nullptr, program));
  return "\n" + Print(program);
}

TEST(PassManager, NamesThePassThatBrokeARule) {
  EXPECT_FAILS(After([](Program& program) { program.instructions.clear(); }, R"(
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
gradient @status: i64[2]
accumulate_gradient(!@exact, !@status, %x) {terms=2, exact=1} backward
accumulate_gradient(!@fast, !@status, %x) {terms=1, exact=0} backward
%0: f32[2] = read_gradient(@exact, @status) optimize
)";

TEST(GradientMerge, WidensExactSumsAndUpdatesOnceAStep) {
  EXPECT_EQ(After(std::bind_front(MergeGradients, 4), kStep), R"(
micro_batches 4
input %x: f32[2]
gradient @exact: i64[2]
gradient @fast: f32[2]
gradient @status: i64[2]
accumulate_gradient(!@exact, !@status, %x) {terms=8, exact=1} backward
accumulate_gradient(!@fast, !@status, %x) {terms=4, exact=0} backward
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

}  // namespace
}  // namespace lockstep::ir
