// The trainer's flags for precision, accumulation and memory.
#include "tests/support/recipes.h"

namespace lockstep {
namespace {

std::string Train(const std::string& flags, const std::string& out = "out") {
  Lockstep(TrainCommand(kRecipes[5], ScratchPath(out)), flags);
  return ScratchPath(out);
}

TEST(Accumulation, MicroBatchesWithOneSevenAndNoLabelsGiveOneBatchsGradient) {
  const std::string rows = Scratch("uneven.jsonl", R"({"input_ids": [1, 2]}
{"input_ids": [3, 4, 5, 6, 7, 8, 9, 1]}
{"input_ids": [2, 3], "labels": [-100, -100]})");
  const auto logged = [&](const char* flags, const char* key) {
    Lockstep("train --model_name_or_path=", Reference("models/gpt2"), " --train_file=", rows,
             " --output_dir=", ScratchPath("out"),
             " --overwrite_output_dir --max_steps=1 --logging_steps=1 --global_batch_size=3 "
             "--per_device_train_batch_size=",
             flags);
    return Logged(ScratchPath("out"), key).at(0);
  };
  for (const char* flags : {"1", "1 --mode=eager", "1 --gradient_sum=fast"}) {
    for (const char* key : {"loss", "grad_norm"})
      EXPECT_NEAR(logged(flags, key) / logged("3", key), 1, 1e-6) << flags;
  }
}

TEST(Fp16, SkipsAreLoggedAndLeaveTheScheduleAndAResumeKeepsTheScale) {
  const std::string flags =
      "--fp16 --fp16_opt_level=O2 --scale_loss=67108864 --max_steps=12 --save_steps=1 ";
  const std::string out = Train(flags);
  const Json::Array lines = JsonLines(out + "/metrics.jsonl");
  EXPECT_TRUE(lines[0]["skipped"].AsBool() && lines[0]["grad_norm"].is_null());
  EXPECT_FALSE(lines.back()["skipped"].AsBool());
  for (size_t i = 1; i < lines.size(); ++i) {
    const bool skipped = lines[i - 1]["skipped"].AsBool();
    EXPECT_EQ(lines[i - 1]["loss_scale"].AsDouble() / lines[i]["loss_scale"].AsDouble(),
              skipped ? 2 : 1);
    EXPECT_EQ(lines[i - 1]["learning_rate"] == lines[i]["learning_rate"], skipped);
  }
  for (const char* rest : {"/checkpoint-2", "/checkpoint-10 --mode=eager --optimize_offload",
                           "/checkpoint-11 --optimize_offload"}) {
    const std::string resumed =
        Train(absl::StrCat(flags, "--resume_from_checkpoint=", out, rest), "resumed");
    EXPECT_TRUE(ReadFile(resumed + "/model.safetensors") == ReadFile(out + "/model.safetensors"))
        << rest;
  }
  EXPECT_FAILS(Train("--bf16 --max_steps=12 --resume_from_checkpoint=latest"),
               "was \"fp16 O2\" and is now \"bf16 O1\"");
}

TEST(Precision, EvaluationSeesTheLatestAndTheBestWeights) {
  const std::string flags =
      absl::StrCat("--bf16 --fp16_opt_level=O2 --validation_file=", RaggedRows());
  for (const char* mode : {" --mode=eager", " --mode=static"}) {
    const std::string out =
        Train(flags + mode +
              " --eval_steps=1 --optimize_offload --load_best_model_at_end --greater_is_better");
    const Json best = Json::Parse(Lockstep("eval --model_name_or_path=", out, " ", flags));
    const std::vector<double> losses = Logged(out, "eval_loss");
    EXPECT_EQ(best["eval_loss"].AsDouble(), losses.at(0));
    EXPECT_LT(losses.at(3), losses.at(0));
  }
}

TEST(Precision, CopiesAreKeptUnlessTheRunSavesMemory) {
  const auto keeps_copies = [](const std::string& flags) {
    const std::string passes = ScratchPath("passes");
    RemoveAll(passes);
    Train(absl::StrCat("--bf16 --max_steps=1 --dump_passes=", passes, flags));
    return std::ranges::any_of(ListFolder(passes), [&](const std::string& file) {
      return ReadFile(JoinPath(passes, file)).find("cast_weight(") != std::string::npos;
    });
  };
  EXPECT_TRUE(keeps_copies(""));
  EXPECT_FALSE(keeps_copies(" --optimize_cast=false"));
  EXPECT_FALSE(keeps_copies(" --recompute"));
  EXPECT_TRUE(keeps_copies(" --recompute --optimize_cast"));
  testing::internal::CaptureStderr();
  EXPECT_TRUE(keeps_copies(" --fp16_opt_level=O2 --optimize_cast=false"));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("has no effect"));
}

TEST(Precision, CastListsChangeTheProgram) {
  const auto norm = [](const std::string& lists) {
    return Logged(Train("--bf16 " + lists), "grad_norm").at(0);
  };
  const double listed = norm("--amp_custom_black_list gelu linear");
  EXPECT_EQ(listed, norm("--amp_custom_black_list=linear,gelu"));
  EXPECT_NE(listed, norm("--amp_custom_black_list=gelu"));
}

TEST(MemoryFlags, OneThatCannotTakeEffectIsRefused) {
  const std::pair<const char*, const char*> cases[] = {
      {"--fp16 --bf16", "not both"},
      {"--optimize_cast", "--optimize_cast has no effect without --fp16 or --bf16"},
      {"--fp16_opt_level=O2", "without --fp16 or --bf16"},
      {"--bf16 --scale_loss=8", "without --fp16"},
      {"--fp16 --scale_loss=0", "at least"},
      {"--bf16 --amp_custom_white_list=adamw", "'adamw', which is no op"},
      {"--offload_dir=x", "without --optimize_offload"},
      {"--optimize_offload --offload_dir=/dev/null/x", "cannot offload to /dev/null/x"}};
  for (const auto& [flags, message] : cases) EXPECT_FAILS(Train(flags), message);
}

}  // namespace
}  // namespace lockstep
