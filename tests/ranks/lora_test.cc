// Adapters across ranks. Their bytes in other layouts are the matter of random_layouts_test.cc.
#include "tests/ranks/layouts.h"

namespace lockstep {
namespace {

// Twelve heads and micro-batches, which any count of ranks here divides.
const Recipe kAdaptedGpt2 = {
    "gpt2",
    R"({"model_type": "gpt2", "vocab_size": 301, "n_positions": 64, "n_embd": 24, "n_head": 12, "n_layer": 4})",
    "--task=causal_lm --use_peft --lora_r=3 --lora_dropout=0.3 --learning_rate=0.02 "
    "--per_device_train_batch_size=1 --global_batch_size=12 --max_steps=3"};

TEST(LoraOnRanks, TensorRanksDrawOneProcesssMasksAndMatchItWithinRounding) {
  // SGD, since Adam would magnify the rounding of the smallest gradients.
  const std::string flags = " --lora_target_modules=all-linear --optim=sgd --learning_rate=1";
  TrainAlone(kAdaptedGpt2, flags);
  TrainOnAllRanks(kAdaptedGpt2, absl::StrCat(flags, " --tensor_parallel_degree=", Ranks()));
  if (Rank() != 0) return;
  const models::WeightFiles ours(ScratchPath("out/adapter_model.safetensors"));
  const models::WeightFiles alone(ScratchPath("alone/adapter_model.safetensors"));
  for (const std::string& name : alone.Names()) {
    EXPECT_THAT(StoredValues(ours, name),
                testing::Pointwise(testing::FloatNear(1e-6), StoredValues(alone, name)))
        << name;
  }
}

TEST(LoraOnRanks, APipelineStageMayHaveNothingToTrain) {
  for (const char* target : {"h.0.attn.c_attn", "h.3.mlp.c_proj"}) {
    const std::string flags = absl::StrCat(" --lora_target_modules=", target);
    const std::string expected = TrainAlone(kAdaptedGpt2, flags + " --mode=eager");
    for (const char* schedule : {"1F1B", "ZBH1", "VPP"}) {
      const std::string layout =
          absl::StrCat(" --pipeline_parallel_degree=", Ranks(), " --pipeline_schedule=", schedule);
      EXPECT_TRUE(TrainOnAllRanks(kAdaptedGpt2, flags + layout) == expected) << flags << layout;
    }
  }
}

TEST(LoraOnRanks, AResumeInAnotherLayoutGivesTheSameBytes) {
  const std::string flags = " --save_steps=1 --lora_modules_to_save=ln_f";
  const std::string expected = TrainAlone(kAdaptedGpt2, flags);
  TrainOnAllRanks(kAdaptedGpt2, flags + " --sharding=stage3");
  EXPECT_TRUE(
      TrainOnAllRanks(kAdaptedGpt2, absl::StrCat(flags, " --pipeline_parallel_degree=", Ranks(),
                                                 " --resume_from_checkpoint=",
                                                 ScratchPath("out/checkpoint-1"))) == expected);
  EXPECT_TRUE(TrainOnAllRanks(kAdaptedGpt2,
                              flags + " --mode=eager --sharding=stage2 --resume_from_checkpoint=" +
                                  ScratchPath("out/checkpoint-2")) == expected);
}

}  // namespace
}  // namespace lockstep
