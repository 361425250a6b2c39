// The passes for inference, text in and text out.
#include "ops/ops.h"
#include "static/passes/passes.h"
#include "static/passes/testing.h"

namespace lockstep::ir {
namespace {

using testing::HasSubstr;

TEST(FoldConstants, ReplacesWhatFollowsFromStateAloneByItsValue) {
  TensorMap state = {{"w", Tensor::FromFloats({2}, {4, 9})}};
  const auto fold = [&](StaticProgram& program) {
    FoldConstants(program, state);
    DropUnusedValues(program);
  };
  const std::string text = After(fold, R"(
# A comment.
input %x: f32[2]
parameter @w: f32[2]
%0: f32[2] = sqrt(@w)
%1: f32[2] = add(%x, %0)
output y = %1)");
  ASSERT_EQ(state.size(), 2);
  const auto& [name, folded] = *state.rbegin();
  EXPECT_THAT(folded.ToFloats(), testing::ElementsAre(2, 3));
  EXPECT_THAT(text, AllOf(HasSubstr(name), HasSubstr("add(%x, @"), Not(HasSubstr("sqrt")),
                          Not(HasSubstr("parameter"))));
}

TEST(PackWeights, PadsToWholePanelsAndLeavesNarrowLayers) {
  const std::string text = After(PackWeights, R"(
input %x: f32[n,3]
parameter @wide: f32[70,3]
parameter @narrow: f32[2,70]
%0: f32[n,70] = linear(%x, @wide, _) {out_in=1}
%1: f32[n,2] = linear(%0, @narrow, _) {out_in=1}
output y = %1)");
  EXPECT_THAT(
      text, AllOf(HasSubstr("f32[2,3,64] = permute("), HasSubstr("f32[n,70] = packed_linear(%x, "),
                  HasSubstr("f32[n,2] = linear(")));
}

}  // namespace
}  // namespace lockstep::ir
