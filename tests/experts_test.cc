// Mixtures of experts in one process. reference_test.cc and folder_keys_test.cc compare their
// values with Transformers', and ranks/expert_ranks_test.cc has expert parallelism.
#include "models/hf/source.h"
#include "tests/support/recipes.h"
#include "tests/support/weights_hash.h"

namespace lockstep {
namespace {

std::string Trained(const Recipe& recipe, const std::string& flags, const char* out = "out") {
  Lockstep(TrainCommand(recipe, ScratchPath(out)), flags);
  return Outcome(ScratchPath(out));
}

double EvalLoss(const std::string& flags) {
  return Json::Parse(Lockstep("eval --validation_file=", RaggedRows(), " ", flags))["eval_loss"]
      .AsDouble();
}

TEST(Experts, HaveTheSameBitsInBothModesAndWithTheMemorySavers) {
  for (size_t i = 0; const Recipe& recipe : kExpertRecipes) {
    const std::string run = absl::StrCat("--max_steps=2 --gradient_accumulation_steps=2",
                                         kPrecisions[i++ % std::size(kPrecisions)]);
    const std::string expected = Trained(recipe, run + " --mode=eager --threads=1");
    for (const char* flags : {" --threads=2", " --threads=3 --recompute --optimize_offload",
                              " --mode=eager --recompute"})
      EXPECT_TRUE(Trained(recipe, run + flags) == expected) << recipe.name << flags;
  }
}

TEST(Experts, LogTheirLoad) {
  // In each of these, one of five experts gets every token, which takes two, and another gets none.
  for (const Recipe& recipe : kExpertRecipes) {
    const std::string model = Reference("models/" + recipe.name);
    Lockstep("train --model_name_or_path=", model, " --train_file=", model,
             "/rows.jsonl --output_dir=", ScratchPath("out"),
             " --overwrite_output_dir --max_steps=1 --gradient_accumulation_steps=3");
    EXPECT_THAT(Logged(ScratchPath("out"), "expert_load_max"),
                testing::ElementsAre(testing::DoubleEq(2.5)));
    EXPECT_THAT(Logged(ScratchPath("out"), "expert_load_min"), testing::ElementsAre(0));
    EXPECT_THAT(Logged(ScratchPath("out"), "aux_loss"), testing::IsEmpty());
  }
  // Under an even load, the balancing loss is the count of experts that a token takes.
  Trained(kExpertRecipes[0], "--max_steps=1 --gradient_accumulation_steps=4");
  EXPECT_NEAR(Logged(ScratchPath("out"), "aux_loss").at(0), 3, 0.1);
  EXPECT_GT(Logged(ScratchPath("out"), "expert_load_min").at(0), 0);
}

TEST(Experts, ThatAreSavedInOneTensorResumeExportAndHash) {
  const std::string flags = "--save_steps=2 --log_weights_hash";
  Trained(kExpertRecipes[1], flags, "first");
  const std::string weights = ReadFile(ScratchPath("first/model.safetensors"));
  EXPECT_THAT(ReadFile(ScratchPath("first/metrics.jsonl")),
              testing::HasSubstr(HashOfSavedWeights(ScratchPath("first"))));
  Trained(kExpertRecipes[1],
          flags + " --resume_from_checkpoint=" + ScratchPath("first/checkpoint-2"));
  EXPECT_TRUE(ReadFile(ScratchPath("out/model.safetensors")) == weights);
  Lockstep("export --model_name_or_path=", ScratchPath("first"),
           " --output_dir=", ScratchPath("copy"));
  EXPECT_TRUE(ReadFile(ScratchPath("copy/model.safetensors")) == weights);
}

TEST(Experts, LoadFromTransformersOwnNamesToo) {
  for (const Recipe& recipe : kExpertRecipes) {
    const std::string model = Reference("models/" + recipe.name);
    Scratch("stacked/config.json", ReadFile(model + "/config.json"));
    Scratch("stacked/model.safetensors", ReadFile(model + "/stacked.safetensors"));
    const auto eval = [&](const std::string& folder) {
      return Lockstep("eval --model_name_or_path=", folder, " --validation_file=", model,
                      "/rows.jsonl");
    };
    EXPECT_EQ(eval(ScratchPath("stacked")), eval(model)) << recipe.name;
  }
}

TEST(Experts, RunFromStoredProgramsWhateverTheRouting) {
  const Recipe& recipe = kExpertRecipes[0];
  const std::string expected = Trained(recipe, "", "model");
  Lockstep("compile --for=training --config_name=", Scratch("config.json", recipe.config),
           " --task=causal_lm --weight_decay=0.1 --output_dir=", ScratchPath("training"));
  EXPECT_TRUE(Trained(recipe, "--program=" + ScratchPath("training")) == expected);
  const std::string model = "--model_name_or_path=" + ScratchPath("model");
  Lockstep("compile --for=inference ", model, " --output_dir=", ScratchPath("inference"));
  EXPECT_EQ(EvalLoss("--program=" + ScratchPath("inference")), EvalLoss(model + " --mode=eager"));
}

TEST(Experts, StayFrozenUnderAnAdapterInAnyFormat) {
  Trained(kExpertRecipes[0], "--max_steps=1", "base");
  const auto losses = [](const std::string& flags) {
    Lockstep("train --model_name_or_path=", ScratchPath("base"), " --train_file=", RaggedRows(),
             " --output_dir=", ScratchPath("out"),
             " --overwrite_output_dir --max_steps=2 --logging_steps=1 --use_peft "
             "--lora_target_modules=all-linear ",
             flags);
    return Logged(ScratchPath("out"), "grad_norm");
  };
  const std::vector<double> whole = losses("");
  const std::vector<std::string> names =
      models::WeightFiles(ScratchPath("out/adapter_model.safetensors")).Names();
  EXPECT_THAT(names, testing::Contains(testing::HasSubstr(".shared_experts.up_proj.lora_A")));
  EXPECT_THAT(names, testing::Each(testing::Not(testing::HasSubstr(".experts."))));
  for (const auto& [flag, tolerance] :
       {std::pair{"--load_in_8bit", 0.01}, {"--load_in_4bit", 0.1}}) {
    const std::vector<double> narrow = losses(flag);
    EXPECT_NE(narrow, whole);
    EXPECT_NEAR(narrow.at(1) / whole.at(1), 1, tolerance);
    EXPECT_EQ(losses(absl::StrCat(flag, " --mode=eager")), narrow);
  }
}

TEST(Experts, RefuseWhatTheyCannotDo) {
  const std::string model = Reference("models/mixtral");
  const std::string given = " --model_name_or_path=" + model;
  const std::string train = absl::StrCat("train --train_file=", model,
                                         "/rows.jsonl --output_dir=", ScratchPath("refused"));
  EXPECT_FAILS(
      Lockstep("compile --for=inference --quantize=int8 --output_dir=", ScratchPath("q"), given),
      "--quantize has no kernel for experts");
  EXPECT_FAILS(Lockstep("export --format=gguf --output_file=", ScratchPath("m.gguf"), given),
               "does not write experts");
  EXPECT_FAILS(Lockstep(train, given, " --use_peft --lora_modules_to_save=block_sparse_moe"),
               "an adapter cannot hold");
  EXPECT_FAILS(Lockstep(train, given, " --expert_parallel_degree=2"),
               "does not divide the 1 data-parallel ranks");
  EXPECT_FAILS(Lockstep("plan --nproc=2 --expert_parallel_degree=2", given),
               "does not divide the model's 5 experts");
  EXPECT_FAILS(Lockstep("plan --nproc=2 --expert_parallel_degree=2 --model_name_or_path=",
                        Reference("models/llama")),
               "the model has no experts");
  for (const auto& [key, value] :
       Json::Object{{"num_experts_per_tok", 6}, {"num_local_experts", 0}, {"hidden_act", "tanh"}}) {
    EXPECT_FAILS(Lockstep(train, " --model_name_or_path=", ChangedModel(model, {{key, value}})),
                 "\"" + key + "\"");
  }
}

TEST(Experts, ArePlannedAtAQuarterOnFourExpertRanks) {
  const std::string plan = absl::StrCat("plan --json --nproc=4 --max_seq_length=16 --config_name=",
                                        Scratch("config.json", kExpertRecipes[2].config));
  const auto memory = [&](const char* flags) {
    return Json::Parse(Lockstep(plan, flags))["ranks"].AsArray()[3]["memory_bytes"];
  };
  const Json whole = memory("");
  const Json spread = memory(" --expert_parallel_degree=4");
  constexpr int64_t kElsewhere = int64_t{2} * 9 * 3 * 64 * 70;  // Nine experts of each layer.
  EXPECT_EQ(whole["weights"].AsInt() - spread["weights"].AsInt(), 4 * kElsewhere);
  EXPECT_EQ(whole["optimizer"].AsInt() - spread["optimizer"].AsInt(), 8 * kElsewhere);
  EXPECT_NEAR(whole["gradients"].AsDouble() - spread["gradients"].AsDouble(), 8 * kElsewhere, 2000);
  EXPECT_THAT(Lockstep(plan, " --memory_budget=1GiB"),
              testing::HasSubstr("--expert_parallel_degree=4"));
}

}  // namespace
}  // namespace lockstep
