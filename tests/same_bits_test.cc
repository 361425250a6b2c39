// The contract in one process: with dropout on and rows of different lengths, no way of running a
// job changes a byte of the weights, the losses or the norms.
#include <set>

#include "absl/strings/match.h"
#include "tests/support/recipes.h"

namespace lockstep {
namespace {

class SameBits : public testing::TestWithParam<Recipe> {
 protected:
  static std::string Train(const std::string& flags) {
    Lockstep(TrainCommand(GetParam(), ScratchPath("out")), flags);
    return Outcome(ScratchPath("out"));
  }
};
INSTANTIATE_TEST_SUITE_P(All, SameBits, testing::ValuesIn(kRecipes),
                         [](const auto& info) { return info.param.name; });

TEST_P(SameBits, AcrossModesAndThreads) {
  // The second has a short step, which ends in an empty micro-batch.
  for (const std::string batch :
       {"--per_device_train_batch_size=11",
        "--per_device_train_batch_size=5 --gradient_accumulation_steps=3"}) {
    const std::string expected = Train(batch + " --mode=eager --threads=1");
    for (const char* layout :
         {" --mode=eager --threads=2", " --mode=eager --threads=3", " --mode=static --threads=1",
          " --mode=static --threads=2", " --mode=static --threads=3"}) {
      EXPECT_TRUE(Train(batch + layout) == expected) << batch << layout;
    }
  }
}

TEST(LlamaLikeFamilies, GiveTheSameBitsWithEverySwitchOn) {
  for (const Recipe& recipe : kLlamaLikeRecipes) {
    const auto train = [&](const std::string& flags) {
      Lockstep(TrainCommand(recipe, ScratchPath("out")), "--gradient_accumulation_steps=2 ", flags);
      return Outcome(ScratchPath("out"));
    };
    for (const std::string precision : kPrecisions) {
      EXPECT_TRUE(train("--mode=eager --threads=1" + precision) ==
                  train("--mode=static --threads=3 --recompute --optimize_offload" + precision))
          << recipe.name << precision;
    }
  }
}

TEST_P(SameBits, WithRecomputeCastAndOffloadInEachPrecision) {
  constexpr const char* kSwitches[] = {" --mode=static", " --recompute", " --optimize_offload",
                                       " --optimize_cast"};
  std::set<std::string> outcomes;
  for (const std::string precision : kPrecisions) {
    const std::string base =
        "--per_device_train_batch_size=4 --gradient_accumulation_steps=4 --mode=eager" + precision +
        (precision.empty() ? "" : " --optimize_cast=false");
    const std::string expected = *outcomes.insert(Train(base)).first;
    EXPECT_THAT(ReadFile(ScratchPath("out/metrics.jsonl")),
                testing::ContainsRegex("\"grad_norm\": [0-9]"));
    // There is nothing to cast in fp32, so that flag is refused.
    for (int chosen = 1; chosen < (precision.empty() ? 8 : 16); ++chosen) {
      std::string flags = base;
      for (int i = 0; i < 4; ++i) flags += (chosen >> i & 1) != 0 ? kSwitches[i] : "";
      EXPECT_TRUE(Train(flags) == expected) << flags;
    }
  }
  EXPECT_EQ(outcomes.size(), std::size(kPrecisions));
}

// One rank has nothing to shard. tests/ranks checks the stages where they do shard.
TEST(OneRank, TakesTheShardingFlagsAndGivesTheSameBytes) {
  const auto train = [](const std::string& flags) {
    Lockstep(TrainCommand(kRecipes[0], ScratchPath("out")), flags);
    return Outcome(ScratchPath("out"));
  };
  const std::string expected = train("");
  for (const char* stage : {"stage1", "stage2 offload", "stage3"}) {
    for (const char* mode : {"eager", "static"})
      EXPECT_TRUE(train(absl::StrCat("--sharding=", stage, " --mode=", mode)) == expected);
  }
}

TEST_P(SameBits, EachBlockIsRecomputed) {
  Train("--recompute --dump_passes=" + ScratchPath("passes"));
  int forward = 0;
  int repeated = 0;
  for (const std::string_view line :
       absl::StrSplit(ReadFile(ScratchPath("passes/train.1.recompute.txt")), '\n')) {
    if (absl::StrContains(line, " = unpadded_attention("))
      ++(absl::StrContains(line, "recomputes") ? repeated : forward);
  }
  EXPECT_GE(forward, 2);
  EXPECT_EQ(repeated, forward);
}

// Shows that the runs above have dropout on: here the weights and the order are fixed, and only
// the masks follow the seed.
TEST_P(SameBits, DropoutIsOn) {
  Train("");
  const auto losses = [&](int seed) {
    Lockstep("train --model_name_or_path=", ScratchPath("out"), " --train_file=", RaggedRows(),
             " --output_dir=", ScratchPath("next"),
             " --overwrite_output_dir --max_steps=1 --logging_steps=1 --shuffle=false --seed=",
             seed, " ", GetParam().flags);
    return Logged(ScratchPath("next"), "loss");
  };
  EXPECT_NE(losses(1), losses(2));
}

}  // namespace
}  // namespace lockstep
