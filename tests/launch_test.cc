// The program under --nproc: resuming in other layouts, prediction, and failures.
#include "absl/strings/match.h"
#include "tests/recipes.h"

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
  EXPECT_GT(File(ScratchPath("out/checkpoint-4/optimizer-3.safetensors")).size(), 100000);
  EXPECT_FAILS(
      Shell("trainer/lockstep ", Command("out"), "--resume_from_checkpoint=latest --nproc=5"),
      "12 micro-batches a step, which do not divide among 5 ranks");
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
      {"--sharding_parallel_degree=1", "without --sharding"}};
  for (const auto& [flags, message] : cases) {
    const std::string failure =
        FailureOf([&] { Shell("trainer/lockstep ", Command("out"), flags); });
    EXPECT_THAT(failure, testing::HasSubstr(message));
    EXPECT_EQ(failure.find("lockstep: "), failure.rfind("lockstep: ")) << failure;
  }
  EXPECT_FAILS(Shell("SLURM_STEP_NUM_TASKS=2 trainer/lockstep ", Command("out")),
               "srun --mpi=pmix");
}

}  // namespace
}  // namespace lockstep
