// Expert parallelism. random_layouts_test.cc combines it with the other layouts.
#include "tests/ranks/layouts.h"

namespace lockstep {
namespace {

std::string OnAllExpertRanks() { return absl::StrCat(" --expert_parallel_degree=", Ranks()); }

// The epoch ends in a short step, and the evaluation in a round that only some ranks have rows for.
std::string ExpertRun() {
  return absl::StrCat(" --max_steps=3 --per_device_train_batch_size=1 --max_train_samples=13 ",
                      "--global_batch_size=12 --log_weights_hash --max_eval_samples=1 ",
                      "--validation_file=", RaggedRows());
}

TEST(ExpertRanks, GiveOneProcesssBytesInBothModes) {
  const Recipe& recipe = kExpertRecipes[0];
  const std::string expected = TrainAlone(recipe, ExpertRun() + " --mode=eager");
  std::vector<std::string> layouts = {OnAllExpertRanks() + " --mode=eager --sharding=stage3",
                                      OnAllExpertRanks() + " --recompute --sharding=stage1"};
  layouts.push_back(absl::StrCat(" --context_parallel_degree=", Ranks()));
  if (Ranks() == 4) {
    layouts.insert(layouts.end(),
                   {" --expert_parallel_degree=2 --sharding=stage2",
                    " --expert_parallel_degree=2 --tensor_parallel_degree=2",
                    " --context_parallel_degree=2 --tensor_parallel_degree=2 --mode=eager",
                    " --expert_parallel_degree=2 --pipeline_parallel_degree=2"});
  }
  for (const std::string& layout : layouts)
    EXPECT_TRUE(TrainOnAllRanks(recipe, ExpertRun() + layout) == expected) << layout;
}

TEST(ExpertRanks, ShareOutAQuantizedBase) {
  const std::string run = ExpertRun() + " --use_peft --lora_dropout=0.2 --load_in_4bit";
  const std::string expected = TrainAlone(kExpertRecipes[0], run);
  EXPECT_TRUE(TrainOnAllRanks(kExpertRecipes[0], run + OnAllExpertRanks()) == expected);
}

TEST(ExpertRanks, ResumeInAnotherLayout) {
  const Recipe& recipe = kExpertRecipes[1];
  const std::string run = ExpertRun() + " --save_steps=1";
  TrainAlone(recipe, run);
  const std::string expected = Rank() == 0 ? ReadFile(WeightsIn(ScratchPath("alone"))) : "";
  AwaitAllRanks();
  const std::string resume = " --resume_from_checkpoint=";
  TrainOnAllRanks(recipe,
                  absl::StrCat(run, OnAllExpertRanks(), resume, ScratchPath("alone/checkpoint-1")));
  TrainAlone(recipe, run + resume + ScratchPath("out/checkpoint-2"));
  for (const char* folder : {"out", "alone"})
    EXPECT_TRUE(Rank() != 0 || ReadFile(WeightsIn(ScratchPath(folder))) == expected) << folder;
}

TEST(ExpertRanks, RunAStoredProgramAndPassVerify) {
  const Recipe& recipe = kExpertRecipes[3];
  const std::string layout = OnAllExpertRanks() + " --bf16 --per_device_train_batch_size=2";
  const std::string flags = TrainFlags(recipe, ScratchPath("out")) + layout;
  const std::string expected = TrainOnAllRanks(recipe, layout);
  if (Rank() == 0) {
    Shell("env -i PATH=\"$PATH\" HOME=", ScratchPath(""),
          " trainer/lockstep compile --for=training ",
          "--weight_decay=0.1 --config_name=", ScratchPath("config.json"), " --nproc=", Ranks(),
          layout, " --output_dir=", ScratchPath("expert_program"));
  }
  AwaitAllRanks();
  EXPECT_TRUE(TrainOnAllRanks(recipe, " --program=" + ScratchPath("expert_program")) == expected);
  const Verdict verdict = VerifyOnAllRanks(flags);
  EXPECT_TRUE(verdict.status.ok()) << verdict.status << "\n" << verdict.report;
}

}  // namespace
}  // namespace lockstep
