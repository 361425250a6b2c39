// A run gives the same bytes on every CPU with FMA, and moves between them.
#include <cmath>

#include "io/sha256.h"
#include "kernels/cpu/isa.h"
#include "tests/support/recipes.h"

// These take the place of the C library's, whose last digits depend on the machine.
// NOLINTBEGIN(bugprone-macro-parentheses, readability-named-parameter)
#define FORBID(name, Result, ...)                              \
  extern "C" Result name(__VA_ARGS__) noexcept {               \
    ADD_FAILURE() << "training called the C library's " #name; \
    return 0;                                                  \
  }
#define FORBID_BOTH(name) FORBID(name, double, double) FORBID(name##f, float, float)
FORBID_BOTH(exp)
FORBID_BOTH(exp2)
FORBID_BOTH(log)
FORBID_BOTH(sin)
FORBID_BOTH(cos)
FORBID_BOTH(tanh)
FORBID_BOTH(erf)
FORBID(pow, double, double, double)
FORBID(powf, float, float, float)
// NOLINTEND(bugprone-macro-parentheses, readability-named-parameter)

namespace lockstep {
namespace {

using kernels::cpu::kIsaWithoutFma;

class AnyCpu : public testing::Test {
 protected:
  void SetUp() override {
    std::erase(isas_, kIsaWithoutFma);
    if (isas_.empty()) GTEST_SKIP() << "this CPU has no FMA";
  }

  // As a new process would begin.
  void TearDown() override { OrThrow(kernels::cpu::SetIsa(kernels::cpu::SupportedIsas()[0])); }

  // With dropout, fresh weights, rotary positions and a cosine among them.
  static std::string Weights(const Recipe& recipe, const std::string& flags) {
    Lockstep(TrainCommand(recipe, ScratchPath("out")), "--lr_scheduler_type=cosine ", flags);
    return ReadFile(ScratchPath("out/model.safetensors"));
  }

  std::vector<std::string> isas_ = kernels::cpu::SupportedIsas();
};

// A change that means to alter the arithmetic records these anew, and raises the version in
// trainer/checkpoint/resume.cc. If they fail on one machine and
// pass on another, the contract is broken.
TEST_F(AnyCpu, EachInstructionSetGivesTheRecordedWeights) {
  constexpr std::pair<const char*, const char*> kRecorded[] = {
      {"", "0a8c08c1218cb51d"},
      {" --bf16", "72ac6a82c2dd3a3f"},
      {" --bf16 --fp16_opt_level=O2", "7aba2bab41371d29"},
      {" --fp16 --scale_loss=256", "8a7ec3cfd449f7ba"}};
  for (const std::string& isa : isas_) {
    for (const auto& [precision, hash] : kRecorded) {
      std::string all;
      for (const Recipe& recipe : kRecipes) all += Weights(recipe, "--isa=" + isa + precision);
      EXPECT_EQ(Sha256::Of(all).substr(0, 16), hash) << isa << precision;
    }
  }
}

TEST_F(AnyCpu, SoDoTheFamiliesThatGrewFromLlama) {
  constexpr std::pair<const char*, const char*> kRecorded[] = {
      {"", "bc9365aebb1ec3e8"}, {" --bf16 --fp16_opt_level=O2", "dd8249b20f3e387f"}};
  for (const std::string& isa : isas_) {
    for (const auto& [precision, hash] : kRecorded) {
      std::string all;
      for (const Recipe& recipe : kLlamaLikeRecipes)
        all += Weights(recipe, "--isa=" + isa + precision);
      EXPECT_EQ(Sha256::Of(all).substr(0, 16), hash) << isa << precision;
    }
  }
}

TEST_F(AnyCpu, WithoutFmaTheModeStillChangesNothing) {
  for (const Recipe& recipe : kRecipes) {
    for (const std::string flags : {"--isa=sse2", "--isa=sse2 --bf16"}) {
      EXPECT_TRUE(Weights(recipe, flags + " --mode=eager --threads=3") ==
                  Weights(recipe, flags + " --threads=1"))
          << recipe.name << " " << flags;
    }
  }
}

// Trains on `isa`, and has its checkpoint say that it was `recorded`. Returns the flags that
// resume.
std::string Interrupted(const std::string& isa, const std::string& recorded) {
  const std::string flags = " --bf16 --lr_scheduler_type=cosine --save_steps=2";
  Lockstep(TrainCommand(kRecipes[4], ScratchPath("first")), "--isa=", isa, flags);
  const std::string path = ScratchPath("first/checkpoint-2/checkpoint.json");
  Json manifest = Json::ParseFile(path);
  Json state = manifest["state"];
  Json settings = state["settings"];
  settings.Set("--isa", recorded);
  state.Set("settings", settings);
  manifest.Set("state", state);
  manifest.Erase("sha256");
  manifest.Set("sha256", Sha256::Of(manifest.ToString()));
  WriteFile(path, manifest.ToString());
  OrThrow(kernels::cpu::SetIsa(kernels::cpu::SupportedIsas()[0]));
  return flags + " --resume_from_checkpoint=" + ScratchPath("first/checkpoint-2");
}

TEST_F(AnyCpu, ACheckpointOfAnyMachineResumesWithNoFlag) {
  const std::pair<std::string, std::string> machines[] = {
      {isas_.back(), "amx"}, {isas_.front(), "avx2"}, {"sse2", "sse2"}};
  for (const auto& [isa, recorded] : machines) {
    const std::string resumed = Weights(kRecipes[4], Interrupted(isa, recorded));
    EXPECT_TRUE(resumed == ReadFile(ScratchPath("first/model.safetensors"))) << recorded;
  }
}

TEST_F(AnyCpu, AResumeWithoutFmaSaysSo) {
  const std::string flags = Interrupted(isas_.front(), "amx");
  testing::internal::CaptureStderr();
  Weights(kRecipes[4], flags + " --isa=sse2");
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::HasSubstr("--isa was amx and is now sse2"));
}

}  // namespace
}  // namespace lockstep
