// The program under --nproc: resuming in other layouts, prediction, and failures.
#include "absl/strings/match.h"
#include "tests/support/recipes.h"

namespace lockstep {
namespace {

std::string Command(const std::string& out) {
  return TrainCommand(kRecipes[5], ScratchPath(out)) +
         "--per_device_train_batch_size=1 --save_steps=1 ";
}

TEST(Launch, EachLayoutResumesFromTheOneBefore) {
  constexpr const char* kLayouts[] = {
      "--nproc=4 --sharding=stage3 --sharding_parallel_degree=2 --global_batch_size=12",
      "--nproc=3 --sharding='stage2 offload' --mode=eager",
      "--nproc=2 --recompute",
      "--nproc=4 --pipeline_parallel_degree=2 --pipeline_schedule=VPP --sharding=stage2",
      "--nproc=4 --sharding=stage1 --mode=eager",
      "--nproc=1 --sharding=stage3",
      "--nproc=3 --sharding stage3 offload --mode=eager"};
  for (const char* precision : {kPrecisions[0], kPrecisions[2]}) {
    const std::string common = absl::StrCat("--lr_scheduler_type=constant", precision, " ");
    Lockstep(Command("unbroken"), common,
             "--global_batch_size=12 --max_steps=", std::size(kLayouts));
    RemoveAll(ScratchPath("out"));
    int step = 0;
    for (const char* layout : kLayouts) {
      Shell("trainer/lockstep ", Command("out"), common, layout,
            " --resume_from_checkpoint=latest --max_steps=", ++step);
      EXPECT_EQ(absl::StrContains(ReadFile(ScratchPath("shell.log")), "Resuming"), step > 1);
    }
    EXPECT_TRUE(Outcome(ScratchPath("out")) == Outcome(ScratchPath("unbroken"))) << precision;
  }
  // Four ranks of stage 1 each wrote a part.
  EXPECT_GT(File(ScratchPath("out/checkpoint-5/optimizer-3.safetensors")).size(), 100000);
  EXPECT_FAILS(
      Shell("trainer/lockstep ", Command("out"), "--resume_from_checkpoint=latest --nproc=5"),
      "12 micro-batches a step, which do not divide among 5 ranks");
}

TEST(Launch, ACheckpointOfDividedWeightsLoadsInAnyLayout) {
  const std::string common = "--global_batch_size=4 --max_steps=2 --resume_from_checkpoint=";
  const std::string first = ScratchPath("out/checkpoint-1");
  Shell("trainer/lockstep ", Command("out"), common,
        "latest --nproc=4 --tensor_parallel_degree=2 --sharding=stage3");
  Shell("trainer/lockstep ", Command("same"), common, first,
        " --nproc=4 --tensor_parallel_degree=2 --pipeline_parallel_degree=2");
  Lockstep(Command("one"), common, first);
  Shell("trainer/lockstep ", Command("four"), common, first,
        " --nproc=4 --tensor_parallel_degree=4");
  for (const char* other : {"same", "one", "four"}) {
    EXPECT_TRUE(ReadFile(ScratchPath(other) + "/model.safetensors") ==
                ReadFile(ScratchPath("out/model.safetensors")))
        << other;
  }
}

TEST(Launch, GenerationIsTheSameOnDividedModels) {
  for (const char* name : {"gpt2", "t5"}) {
    const std::string line = absl::StrCat(
        "generate --prompt=hello --max_new_tokens=12 --model_name_or_path=", Reference("models/"),
        name, " --tokenizer_name=", Reference("letters.json"));
    Shell("sh -c 'trainer/lockstep ", line,
          " --nproc=4 --tensor_parallel_degree=2 --pipeline_parallel_degree=2 >",
          ScratchPath("printed"), "'");
    EXPECT_EQ(ReadFile(ScratchPath("printed")), Lockstep(line));
  }
}

TEST(Launch, EvaluationAndPredictionTakeEachRowOnceAndInOrder) {
  for (const char* name : {"bert_classification", "t5"}) {
    const std::string folder = Reference(absl::StrCat("models/", name));
    for (const char* command : {"eval --validation_file=", "predict --test_file="}) {
      const std::string line =
          absl::StrCat(command, folder,
                       "/rows.jsonl --per_device_eval_batch_size=3 --model_name_or_path=", folder);
      const std::string alone = Lockstep(line);
      Shell("sh -c 'trainer/lockstep ", line, " --nproc=3 >", ScratchPath("printed"), "'");
      EXPECT_EQ(ReadFile(ScratchPath("printed")), alone) << line;
    }
  }
}

TEST(Launch, AFailureIsToldOnce) {
  const std::pair<const char*, const char*> cases[] = {
      {"--nproc=3 --train_file=absent.jsonl", "absent.jsonl"},
      {"--nproc=3 --sharding=stage2 --learning_rate=1e9 --optim=sgd --max_grad_norm=0",
       "its gradient is not finite"},
      {"--nproc=3 --global_batch_size=4", "does not divide among 3 ranks"},
      {"--nproc=3 --sharding=stage1 --sharding_parallel_degree=2", "does not divide the 3"},
      {"--sharding=stage4", "one of stage1, stage2 and stage3"},
      {"--sharding=offload", "needs a stage"},
      {"--nproc=2 --pipeline_parallel_degree=2 --mode=eager", "eager mode has no program"},
      {"--nproc=2 --pipeline_parallel_degree=2 --pipeline_split=h.9",
       "are left are: transformer.wte.weight, transformer.h.0"},
      {"--nproc=2 --pipeline_parallel_degree=2 --pipeline_schedule=1F1B --virtual_pp_degree=2",
       "without --pipeline_schedule=VPP"},
      {"--pipeline_schedule=ZBH1", "without --pipeline_parallel_degree"},
      {"--tensor_parallel_degree=2", "does not divide the 1 ranks"},
      {"--sharding_parallel_degree=1", "without --sharding"}};
  for (const auto& [flags, message] : cases) {
    const std::string failure =
        FailureOf([&] { Shell("trainer/lockstep ", Command("out"), flags); });
    EXPECT_THAT(failure, testing::HasSubstr(message));
    EXPECT_EQ(failure.find("lockstep: "), failure.rfind("lockstep: ")) << failure;
    EXPECT_THAT(failure, Not(testing::HasSubstr("prterun")));
  }
  EXPECT_FAILS(Shell("SLURM_STEP_NUM_TASKS=2 trainer/lockstep ", Command("out")),
               "srun --mpi=pmix");
}

TEST(DebugLog, IsOffUntilAskedForAndThenHasAFileForEachRank) {
  const std::string train = "trainer/lockstep " + Command("out") + " --overwrite_output_dir ";
  const auto said = [&](const char* variables) {
    Shell(variables, train);
    return ReadFile(ScratchPath("shell.log"));
  };
  EXPECT_THAT(said(""), Not(testing::HasSubstr("pass dead_code")));
  EXPECT_THAT(said("GLOG_v=1 "),
              testing::ContainsRegex("rank 0 .* pass dead_code: from [0-9]+ to"));

  const std::string folder = ScratchPath("logs");
  Shell("GLOG_v=2 GLOG_log_dir=", folder, " ", train, "--nproc=2");
  ASSERT_THAT(ListFolder(folder),
              testing::ElementsAre(testing::StartsWith("rank0."), testing::StartsWith("rank1.")));
  const std::string log = ReadFile(JoinPath(folder, ListFolder(folder)[1]));
  for (const char* text : {"joined 2 ranks", "bytes of activations", "done finishing"})
    EXPECT_THAT(log, testing::HasSubstr(text));
}

}  // namespace
}  // namespace lockstep
