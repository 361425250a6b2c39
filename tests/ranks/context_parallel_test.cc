// The contract when ranks divide a micro-batch's tokens.
#include "tests/ranks/layouts.h"

namespace lockstep {
namespace {

std::string OnContextRanks() { return absl::StrCat(" --context_parallel_degree=", Ranks()); }

class ContextParallel : public testing::TestWithParam<Recipe> {};
INSTANTIATE_TEST_SUITE_P(All, ContextParallel,
                         testing::Values(kRecipes[0], kRecipes[1], kRecipes[2], kRecipes[4],
                                         kRecipes[5], kLlamaLikeRecipes[0]),
                         [](const auto& info) { return info.param.name; });

// Neither the tokens nor most recipes' heads divide evenly. Each count of ranks has a precision.
TEST_P(ContextParallel, BothModesGiveOneProcesssBytes) {
  const std::string base = absl::StrCat(
      "--per_device_train_batch_size=3 --global_batch_size=6 --max_steps=2 --max_eval_samples=3 "
      "--per_device_eval_batch_size=2 --log_weights_hash --validation_file=",
      RaggedRows(), kPrecisions[Ranks() % 3], Ranks() % 3 == 2 ? " --scale_loss=64" : "");
  const std::string expected = TrainAlone(GetParam(), base);
  for (const char* layout : {"", " --mode=eager --recompute"}) {
    EXPECT_TRUE(TrainOnAllRanks(GetParam(), base + OnContextRanks() + layout) == expected)
        << layout;
  }
}

// One row has fewer tokens than there are ranks, one has no label, one has its labels in the last
// rank's run, and one spans several slices of a product's sum. The step ends in an empty
// micro-batch, and the vocabulary has several chunks.
TEST(ContextRanks, TakeRowsOfAnyLength) {
  std::string rows;
  for (const auto [length, counted] : {std::pair{2, 2}, {9, 0}, {40, 3}, {1100, 1100}}) {
    Json ids;
    Json labels;
    for (int i = 0; i < length; ++i) {
      const auto id = static_cast<int64_t>(FoldKey(length, i) % 4200);
      ids.Append(id);
      labels.Append(i < length - counted ? -100 : id);
    }
    rows += Json(Json::Object{{"input_ids", ids}, {"labels", labels}}).ToString() + "\n";
  }
  const Recipe recipe{
      "gpt2",
      R"({"model_type": "gpt2", "vocab_size": 4200, "n_positions": 1100, "n_embd": 24, "n_head": 4, "n_layer": 1})",
      "--max_seq_length=1100 --per_device_train_batch_size=1 --global_batch_size=5 --max_steps=2 "
      "--train_file=" +
          Scratch("extremes.jsonl", rows)};
  for (const char* flags : {"", " --use_peft --lora_dropout=0.2 --bf16"}) {
    EXPECT_TRUE(TrainOnAllRanks(recipe, flags + OnContextRanks()) == TrainAlone(recipe, flags))
        << flags;
  }
}

TEST(ContextRanks, ResumeInAnotherLayoutAndFromAStoredProgram) {
  const Recipe& recipe = kRecipes[4];
  const std::string base = absl::StrCat(
      "--packing --max_seq_length=64 --max_steps=3 --save_steps=1 --per_device_train_batch_size=1 "
      "--global_batch_size=",
      Ranks());
  const std::string expected = TrainAlone(recipe, base);
  const std::string program = ScratchPath("program");
  if (Rank() == 0) {
    Shell("env -i PATH=\"$PATH\" HOME=", ScratchPath(""),
          " trainer/lockstep compile --for=training --config_name=", ScratchPath("config.json"),
          " --train_file=", RaggedRows(), " --weight_decay=0.1 --output_dir=", program, " ", base,
          " --nproc=", Ranks(), OnContextRanks());
  }
  AwaitAllRanks();
  EXPECT_TRUE(TrainOnAllRanks(recipe, base + " --program=" + program) == expected);
  const std::string resume = " --resume_from_checkpoint=" + ScratchPath("out/checkpoint-");
  EXPECT_TRUE(TrainOnAllRanks(recipe, base + " --sharding=stage2" + resume + "1") == expected);
  EXPECT_TRUE(TrainOnAllRanks(recipe, base + OnContextRanks() + resume + "2") == expected);
}

TEST(ContextRanks, AreVerifiedAgainstOneProcess) {
  const Verdict verdict = VerifyOnAllRanks(TrainFlags(kRecipes[4], ScratchPath("out")) +
                                           "--verify_steps=1" + OnContextRanks());
  EXPECT_TRUE(verdict.status.ok()) << verdict.status;
  if (Rank() != 0) return;
  EXPECT_THAT(verdict.report, testing::HasSubstr("Nothing differs from one eager process"));
}

}  // namespace
}  // namespace lockstep
