// The text form, the stored form, the verifier and the memory plan.
#include <fstream>
#include <sstream>

#include "core/testing.h"
#include "static/exec/memory_plan.h"
#include "static/ir/serialize.h"
#include "static/ir/text.h"
#include "static/ir/verifier.h"

namespace lockstep::ir {
namespace {

using testing::HasSubstr;

std::string Contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

TEST(StaticProgram, TextAndBytesRoundTrip) {
  const std::string text = Contents("static/testdata/program_v1.txt");
  EXPECT_EQ(Print(OrThrow(Deserialize(Serialize(OrThrow(Parse(text)))))), text);
}

TEST(StaticProgram, Version1StillLoads) {
  EXPECT_EQ(Print(OrThrow(Deserialize(Contents("static/testdata/program_v1.pb")))),
            Contents("static/testdata/program_v1.txt"));
}

TEST(StaticProgram, AnInstructionFromBeforeAnOptionalInputWasAddedLoads) {
  const std::string text = Contents("static/testdata/program_v1.txt");
  StaticProgram program = OrThrow(Parse(text));
  ASSERT_EQ(program.instructions[1].inputs.back(), kAbsent);
  program.instructions[1].inputs.pop_back();
  EXPECT_EQ(Print(OrThrow(Deserialize(Serialize(program)))), text);
}

TEST(StaticProgram, ACutOrNewerFileIsRefused) {
  std::string bytes = Contents("static/testdata/program_v1.pb");
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(Deserialize(bytes.substr(0, size)).ok()) << size;
  }
  bytes[1] = 99;
  EXPECT_FAILS(OrThrow(Deserialize(bytes)), "format version 99");
}

TEST(StaticProgram, EachBrokenRuleIsNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {"%0: f32[n] = exp(%y)", "line 3: %y is not defined"},
      {"%0: f32[n] = expo(%x)", "no op named 'expo'"},
      {"assign(@w, @w)", "'!' must mark"},
      {"%0: f32[2] = exp(%x)", "it gives f32[n], not f32[2]"},
      {"%0: f32[n] = exp(%0)", "used before it is computed"},
      {"%0: f32[n] = exp(%x, %x)", "it takes 1 inputs"},
      {"%0: i64[m] = arange() {length=[m]}", "no input gives the length 'm'"},
      {"assign(!%x, %x)", "only state can be written"},
      {"assign(!@w, @w) backward", "may write only gradients"},
      {"%0: f32[1] = window(@w) {start=1, count=1}\nassign(!%0, %0) backward", "only gradients"},
      {"%0: f32[1] = window(@w) {start=2, count=1}", "outside the tensor"},
      {"copy @c: bf16[2]\nassign(!@c, @c)", "only the optimize role may write the copy"},
      {"%0: f32[n] = exp(%x) backward region 0", "only the forward role can be marked"},
      {"assign(!@w, @w) forward each_step", "forward role cannot run once a step"},
      {"%0: f32[n] = exp(%x)\n%1: f32[n] = exp(%x) forward recomputes %0", "the backward role"},
  };
  for (const auto& [line, message] : cases) {
    const std::string text = absl::StrCat("input %x: f32[n]\nparameter @w: f32[2]\n", line);
    EXPECT_FAILS(OrThrow(Verify(OrThrow(Parse(text)))), message);
  }
}

TEST(MemoryPlan, ReusesMemoryButKeepsWhatAViewStillNeeds) {
  const StaticProgram program = OrThrow(Parse(R"(
input %x: f32[n]
%0: f32[n] = exp(%x)
%1: f32[n,1] = reshape(%0) {shape=[n,1]}
%2: f32[n] = exp(%x)
%3: f32[n] = softmax(%2) {log=0}
%4: f32[n] = softmax(%3) {log=0}
%5: f32[n,n] = add(%1, %4)
output y = %5)"));
  const MemoryPlan plan = PlanMemory(program, {{"n", 16}});
  EXPECT_THAT(plan.offsets, testing::ElementsAre(-1, 0, -1, 64, 128, 64, -1));
  EXPECT_EQ(plan.arena_bytes, 192);
}

TEST(MemoryPlan, OverwritesOnlyAnInputThatIsSpentAndReadElementByElement) {
  const StaticProgram program = OrThrow(Parse(R"(
input %x: f32[n,n]
%0: f32[n,n] = exp(%x)
%1: f32[n,n] = exp(%0)
%2: f32[n,n] = exp(%1)
%3: f32[n,n] = multiply(%1, %2)
%4: f32[1,n*n] = reshape(%3) {shape=[1,n*n]}
%5: f32[n*n] = reshape(%3) {shape=[n*n]}
%6: f32[1,n*n] = add(%4, %5)
%7: f32[1,n*n] = exp(%6)
output y = %7)"));
  EXPECT_THAT(PlanMemory(program, {{"n", 4}}).offsets,
              testing::ElementsAre(-1, 0, 0, 64, 0, -1, -1, 64, -1));
}

TEST(Executor, LinksNoAutodiffAndNoMpi) {
  const std::string deps = Contents("static/executor_deps");
  EXPECT_THAT(deps, HasSubstr("//ops:ops"));
  EXPECT_THAT(deps, Not(HasSubstr("autodiff")));
  EXPECT_THAT(deps, Not(HasSubstr("mpi")));
}

}  // namespace
}  // namespace lockstep::ir
