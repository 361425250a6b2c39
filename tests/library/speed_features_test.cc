// What speed rests on, checked without a clock: which ops run, and what a step allocates.
#include "core/memory/buffer.h"
#include "tests/support/modes.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

IN_BOTH_MODES(Step);

class TiedModel : public nn::Module {
 public:
  explicit TiedModel(int layers) : Module(nn::Root(1)), tokens_(Child("tokens"), 50, 8) {
    for (int i = 0; i < layers; ++i) blocks_.emplace_back(Child(absl::StrCat("h.", i)), 8);
  }

  TensorFunction Training() {
    return [this](const TensorMap& in) {
      Tensor x = tokens_(in.at("ids"));
      for (const TestBlock& block : blocks_) x = block(x);
      const Tensor loss = Mean(CrossEntropy(Linear(x, tokens_.weight()), in.at("ids")));
      Backward(loss);
      if (!optimizer_) optimizer_.emplace(Parameters(), nn::OptimizerOptions{.max_grad_norm = 1});
      optimizer_->Step();
      return TensorMap{{"loss", loss.Detach()}};
    };
  }

 private:
  nn::Embedding tokens_;
  std::vector<TestBlock> blocks_;
  std::optional<nn::AdamW> optimizer_;
};

TensorMap Batch() { return {{"ids", Tensor::FromInts({2, 3}, {7, 1, 7, 49, 0, 7})}}; }

Profile ProfileOfSteps(const TensorFunction& train, int count) {
  Profile profile;
  StepCounter steps(3);
  for (int i = 0; i < count; ++i) {
    const ProfileScope profiling(profile);
    const StepScope step(steps);
    train(Batch());
  }
  return profile;
}

int64_t Calls(const Profile& profile, std::string_view op) {
  int64_t calls = 0;
  for (const Profile::Entry& entry : profile.Entries()) calls += entry.op == op ? entry.calls : 0;
  return calls;
}

TEST_P(Step, HasAProfileOfItsOps) {
  TiedModel model(2);
  const Profile profile = ProfileOfSteps(Runnable(model.Training(), Batch()), 3);
  const std::vector<Profile::Entry> entries = profile.Entries();
  EXPECT_TRUE(std::ranges::is_sorted(entries, std::greater(), &Profile::Entry::seconds));
  const auto head = std::ranges::find(entries, "f32[2,3,8], f32[50,8], _", &Profile::Entry::inputs);
  ASSERT_NE(head, entries.end());
  EXPECT_EQ(std::tuple(head->op, head->calls, head->flops),
            std::tuple("linear", 3, 3 * 2 * 6 * 8 * 50));
  EXPECT_THAT(profile.Report(), AllOf(HasSubstr("the mean of 3"), HasSubstr("  cross_entropy\n")));
  Exp(Ones({1}));
  EXPECT_EQ(Calls(profile, "exp"), 0);
}

TEST_P(Step, AddsWeightGradientsDirectlyWithTheBitsOfWholeOnes) {
  TiedModel direct(2);
  const Profile profile = ProfileOfSteps(Runnable(direct.Training(), Batch()), 2);
  EXPECT_EQ(Calls(profile, "accumulate_product"), 2 * 5);
  EXPECT_EQ(Calls(profile, "accumulate_rows"), 2);
  EXPECT_EQ(Calls(profile, "matmul") + Calls(profile, "embedding_grad"), 0);

  TiedModel hooked(2);
  for (const Tensor& weight : hooked.Parameters())
    AddGradientHook(weight, [](const Tensor&) { return Tensor(); });
  EXPECT_EQ(Calls(ProfileOfSteps(hooked.Training(), 2), "matmul"), 2 * 5);
  EXPECT_TRUE(BytesIn(direct.Parameters()) == BytesIn(hooked.Parameters()));
}

TEST(StaticStep, MakesNoTensorButItsKeyAndItsLoss) {
  TiedModel model(3);
  const TensorMap batch = Batch();
  const CompiledFunction train =
      OrThrow(Compile(model.Training(), {{"ids", batch.at("ids").type()}}));
  SetThreadCount(1);  // Another thread makes its scratch memory whenever it first gets a task.
  StepCounter steps(3);
  for (int i = 0; i < 4; ++i) {
    const int64_t before = BufferCount();
    const StepScope step(steps);
    train(batch);
    if (i > 0) {
      EXPECT_EQ(BufferCount() - before, 2);
    }
  }
}

}  // namespace
}  // namespace lockstep
