// The commands with --use_peft, and on an adapter's folder.
#include "io/own_files.h"
#include "tests/support/recipes.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

constexpr char kLora[] = " --use_peft --lora_r=3 --lora_dropout=0.2 ";

std::string LlamaRows() { return Reference("models/llama/rows.jsonl"); }

// A command line that trains `model`, a copy of the reference Llama unless given, into `out`.
std::string Tune(const std::string& out, std::string model = "") {
  if (model.empty()) model = ScratchPath("base");
  if (!IsFolder(ScratchPath("base"))) ChangedModel(Reference("models/llama"), {}, "base");
  return absl::StrCat("train --model_name_or_path=", model, " --train_file=", LlamaRows(),
                      " --output_dir=", ScratchPath(out),
                      " --max_steps=4 --logging_steps=1 --learning_rate=0.02 ");
}

double LlamaLoss(const std::string& flags) {
  return Json::Parse(Lockstep("eval --validation_file=", LlamaRows(), " ", flags))["eval_loss"]
      .AsDouble();
}

double LossOfFolder(const std::string& name, const std::string& flags = "") {
  return LlamaLoss("--model_name_or_path=" + ScratchPath(name) + " " + flags);
}

class Lora : public testing::TestWithParam<Recipe> {};
INSTANTIATE_TEST_SUITE_P(All, Lora, testing::ValuesIn(kRecipes),
                         [](const auto& info) { return info.param.name; });

TEST_P(Lora, ModesMemorySaversAndAResumeGiveTheSameBytes) {
  const auto place = std::ranges::find(kRecipes, GetParam().name, &Recipe::name) - kRecipes;
  const auto train = [&](const std::string& out, const std::string& flags) {
    Lockstep(TrainCommand(GetParam(), ScratchPath(out)), kLora,
             "--lora_target_modules=all-linear --per_device_train_batch_size=2 "
             "--gradient_accumulation_steps=2 --save_steps=2 --threads=1",
             kPrecisions[place % std::size(kPrecisions)], " ", flags);
    return Outcome(ScratchPath(out));
  };
  const std::string expected = train("first", "--mode=eager");
  // Runs in which fp16 skips every step would agree too easily.
  EXPECT_THAT(ReadFile(ScratchPath("first/metrics.jsonl")),
              testing::ContainsRegex("\"grad_norm\": [0-9]"));
  EXPECT_TRUE(train("second", "--recompute --optimize_offload") == expected);
  EXPECT_TRUE(train("second", "--mode=eager --recompute --resume_from_checkpoint=" +
                                  ScratchPath("second/checkpoint-2")) == expected);
}

TEST(LoraTraining, FrozenWeightsHaveNoGradientNoStateAndNoPlaceInCheckpoints) {
  Lockstep(Tune("out"), kLora, "--save_steps=4 --dump_passes=", ScratchPath("dumps"));
  const Json checkpoint = Json::ParseFile(ScratchPath("out/checkpoint-4/checkpoint.json"));
  EXPECT_EQ(checkpoint["format_version"].AsInt(), 2);
  // A, B and their moments, for the query and the value of two blocks, and the count of updates.
  EXPECT_EQ(checkpoint["tensors"].AsObject().size(), 2 * 3 * 4 + 1);
  EXPECT_FALSE(IsFile(ScratchPath("out/checkpoint-4/model.safetensors")));
  int sums = 0;
  const std::string program = ReadFile(ScratchPath("dumps/" + ListFolder(ScratchPath("dumps"))[0]));
  for (const std::string_view line : absl::StrSplit(program, '\n')) {
    if (!line.starts_with("gradient @") && !line.starts_with("optimizer @model") &&
        !line.starts_with("accumulate"))
      continue;
    EXPECT_THAT(line, HasSubstr(".lora_"));
    ++sums;
  }
  EXPECT_GT(sums, 8);
  EXPECT_EQ(LossOfFolder("out/checkpoint-4"), LossOfFolder("out"));
  EXPECT_LT(LossOfFolder("out"), LossOfFolder("base"));
  EXPECT_THAT(Lockstep("inspect ", ScratchPath("out")), HasSubstr("8 tensors"));
}

TEST(LoraTraining, DropoutIsOnTheAdapter) {
  Lockstep(Tune("with"), kLora);
  Lockstep(Tune("without"), kLora, "--lora_dropout=0");
  // B starts at zero, so only the first loss cannot tell.
  EXPECT_EQ(Logged(ScratchPath("with"), "loss")[0], Logged(ScratchPath("without"), "loss")[0]);
  EXPECT_NE(Logged(ScratchPath("with"), "loss")[1], Logged(ScratchPath("without"), "loss")[1]);
}

TEST(LoraTraining, FlagsMustTakeEffectAndAgreeWithAStoredAdapter) {
  EXPECT_FAILS(Lockstep(Tune("out"), "--lora_r=4"), "--lora_r has no effect without --use_peft");
  EXPECT_FAILS(Lockstep(Tune("out"), kLora, "--lora_target_modules q_proj query"),
               "'query' matches no layer; the linear layers are down_proj, gate_proj");
  EXPECT_FAILS(Lockstep(Tune("out"), "--base_model_name_or_path=", ScratchPath("base")),
               "is not an adapter");
  Lockstep(Tune("first"), kLora);
  const std::string more = Tune("second", ScratchPath("first"));
  for (const char* flag :
       {"--lora_r=16", "--lora_alpha=1", "--use_rslora=true", "--use_peft=false"})
    EXPECT_FAILS(Lockstep(more, flag), absl::StrCat(flag, " conflicts with the adapter"));
  EXPECT_FAILS(Lockstep(more, "--lora_target_modules=q_proj"), "conflicts with the adapter");
  EXPECT_FAILS(Lockstep(more, "--lora_modules_to_save=norm"), "conflicts with the adapter");
  Lockstep(more, kLora, "--lora_target_modules=v_proj,self_attn.q_proj");
  EXPECT_LT(LossOfFolder("second"), LossOfFolder("first"));
  EXPECT_EQ(ReadFile(ScratchPath("second/adapter_config.json")),
            ReadFile(ScratchPath("first/adapter_config.json")));
}

TEST(LoraTraining, AChangedBaseIsNoticedAndAMovedOneCanBeNamed) {
  Lockstep(Tune("out"), kLora, "--save_steps=2");
  const double loss = LossOfFolder("out");
  const std::string outcome = Outcome(ScratchPath("out"));
  RenameDurably(ScratchPath("base"), ScratchPath("moved"));
  EXPECT_FAILS(LossOfFolder("out"), "its base model cannot be opened");
  EXPECT_EQ(LossOfFolder("out", "--base_model_name_or_path=" + ScratchPath("moved")), loss);
  ChangedModel(ScratchPath("moved"), {}, "base");
  Scratch("base/model.safetensors", ReadFile(Reference("models/llama/trained.safetensors")));
  EXPECT_FAILS(LossOfFolder("out"), "was trained on other weights");
  EXPECT_NE(LossOfFolder("out", "--base_model_name_or_path=" + ScratchPath("base")), loss);

  const std::string resume = " --resume_from_checkpoint=" + ScratchPath("out/checkpoint-2");
  const std::string moved = Tune("out", ScratchPath("moved"));
  EXPECT_FAILS(Lockstep(Tune("out"), kLora, resume), "the adapter's base model was");
  EXPECT_FAILS(Lockstep(moved, kLora, "--lora_alpha=1", resume), "\"lora_alpha\" was 32");
  EXPECT_FAILS(Lockstep(moved, resume), "the adapter was");
  Lockstep(moved, kLora, resume);
  EXPECT_TRUE(Outcome(ScratchPath("out")) == outcome);
}

TEST(LoraTraining, TheBestAdapterBecomesTheFinalOne) {
  Lockstep(Tune("out"), kLora, "--validation_file=", LlamaRows(),
           " --eval_steps=1 --load_best_model_at_end --greater_is_better=true");
  EXPECT_EQ(ReadFile(ScratchPath("out/adapter_model.safetensors")),
            ReadFile(ScratchPath("out/checkpoint-1/adapter_model.safetensors")));
}

TEST(LoraTraining, AClassifierKeepsItsNewHeadItsLabelsAndItsFlags) {
  const std::string rows = Scratch("rows.csv", "review,mood\ngood,up\nbad,down\nsoso,flat\n");
  Lockstep("train --model_name_or_path=", Reference("models/bert_masked_lm"),
           " --tokenizer_name=", Reference("letters.json"), " --train_file=", rows, kLora,
           "--task=classification --text_column=review --label_column=mood --max_steps=40 "
           "--learning_rate=0.03 --output_dir=",
           ScratchPath("out"));
  EXPECT_EQ(Json::ParseFile(ScratchPath("out/adapter_config.json"))["modules_to_save"].ToString(),
            R"(["bert.pooler.dense", "classifier"])");
  Lockstep("export --model_name_or_path=", ScratchPath("out"),
           " --output_dir=", ScratchPath("all"));
  for (const char* model : {"out", "all"}) {
    EXPECT_THAT(
        Lockstep("predict --model_name_or_path=", ScratchPath(model), " --test_file=", rows),
        testing::MatchesRegex(".*up.*down.*flat.*"));
  }
}

TEST(LoraTraining, TiedTablesAreUntiedOnlyInACausalModel) {
  EXPECT_FAILS(Lockstep(TrainCommand(kRecipes[0], ScratchPath("out")), kLora,
                        "--lora_modules_to_save=word_embeddings"),
               "which this model ties");
  EXPECT_FAILS(Lockstep(TrainCommand(kRecipes[2], ScratchPath("out")), kLora,
                        "--lora_modules_to_save=shared"),
               "cannot hold 'shared.weight'");
}

TEST(LoraTraining, AnAdapterOnFreshWeightsRemembersTheirSeed) {
  Lockstep("train --config_name=", Reference("models/llama"), " --train_file=", LlamaRows(),
           " --validation_file=", LlamaRows(), kLora,
           "--seed=7 --max_steps=2 --output_dir=", ScratchPath("out"));
  EXPECT_EQ(LossOfFolder("out"), Logged(ScratchPath("out"), "eval_loss").back());
}

TEST(LoraPrograms, TrainAndEvaluateAsTheModelDoes) {
  Lockstep(Tune("first"), kLora);
  Lockstep(Tune("second", ScratchPath("first")));
  for (const auto& [start, expected] : {std::pair{"base", "first"}, {"first", "second"}}) {
    Lockstep("compile --for=training --overwrite_output_dir --model_name_or_path=",
             ScratchPath(start), " --output_dir=", ScratchPath("program"), kLora);
    Lockstep("train --program=", ScratchPath("program"), " --train_file=", LlamaRows(),
             " --max_steps=4 --logging_steps=1 --learning_rate=0.02 --overwrite_output_dir "
             "--output_dir=",
             ScratchPath("out"));
    EXPECT_TRUE(Outcome(ScratchPath("out")) == Outcome(ScratchPath(expected))) << start;
    EXPECT_EQ(LossOfFolder("out"), LossOfFolder(expected));
  }
  Lockstep("compile --for=inference --model_name_or_path=", ScratchPath("first"),
           " --output_dir=", ScratchPath("served"));
  EXPECT_EQ(LlamaLoss("--program=" + ScratchPath("served")), LossOfFolder("first"));
  Lockstep("compile --for=training --model_name_or_path=", ScratchPath("base"),
           " --output_dir=", ScratchPath("plain"));
  EXPECT_FAILS(Lockstep(Tune("other", ScratchPath("first")), "--program=", ScratchPath("plain")),
               "the adapter");
}

TEST(LoraFiles, NeitherTheAdapterNorItsBaseIsReplaced) {
  // The base is Lockstep's own, so only its being an input protects it.
  Lockstep(Tune("own"));
  Lockstep(Tune("out", ScratchPath("own")), kLora);
  for (const char* input : {"own", "out"}) {
    EXPECT_FAILS(Lockstep(Tune(input, ScratchPath("out")), "--overwrite_output_dir"),
                 "which this run starts from");
    EXPECT_FAILS(Lockstep("export --overwrite_output_dir --model_name_or_path=", ScratchPath("out"),
                          " --output_dir=", ScratchPath(input)),
                 "which this run starts from");
  }
  EXPECT_FAILS(Lockstep(Tune("out"), kLora), "already holds a model");
  Lockstep(Tune("out"), "--overwrite_output_dir");
  EXPECT_THAT(ListFolder(ScratchPath("out")), Each(Not(HasSubstr("adapter"))));
  Lockstep(Tune("out"), kLora, "--overwrite_output_dir");
  EXPECT_FALSE(Exists(ScratchPath("out/config.json")));
  Scratch("theirs/adapter_model.safetensors", "");
  EXPECT_FAILS(Lockstep(Tune("theirs"), kLora, "--overwrite_output_dir"), "did not write it");
}

TEST(Export, ConvertsAPlainModelAndKeepsItsOtherFiles) {
  Lockstep(Tune("out"), "--tokenizer_name=", Reference("letters.json"));
  const std::string command = absl::StrCat("export --model_name_or_path=", ScratchPath("out"),
                                           " --output_dir=", ScratchPath("copy"));
  Lockstep(command);
  for (const char* file : {"model.safetensors", "tokenizer.json", "generation_config.json"})
    EXPECT_EQ(ReadFile(ScratchPath("copy/") + file), ReadFile(ScratchPath("out/") + file)) << file;
  EXPECT_FAILS(Lockstep(command), "already holds a model");
  Lockstep(command, " --overwrite_output_dir --dtype=bf16");
  EXPECT_THAT(Lockstep("inspect ", ScratchPath("copy")), Not(HasSubstr("f32")));
  EXPECT_EQ(Json::ParseFile(ScratchPath("copy/config.json"))["dtype"].AsString(), "bfloat16");
  EXPECT_NEAR(LossOfFolder("copy"), LossOfFolder("out"), 0.02);
}

TEST(Export, RefusesWeightsThatItsDtypeCannotHold) {
  Lockstep(Tune("out"), kLora, "--max_steps=1 --learning_rate=1e6");
  EXPECT_FAILS(Lockstep("export --dtype=fp16 --model_name_or_path=", ScratchPath("out"),
                        " --output_dir=", ScratchPath("half")),
               "is not finite in f16");
}

TEST(LoraSamples, ACheckpointOfVersion2Resumes) {
  const std::string sample = "tests/testdata/checkpoint_v2";
  Lockstep("train --flagfile=", sample, "/flags --resume_from_checkpoint=", sample,
           "/checkpoint-2 --output_dir=", ScratchPath("out"));
  EXPECT_THAT(Logged(ScratchPath("out"), "loss"),
              testing::Pointwise(testing::DoubleNear(1e-5), Logged(sample, "loss")));
}

// One names its base by a seed, and the other by a fingerprint.
TEST(LoraSamples, AdaptersFindTheirBases) {
  for (const auto& [sample, adapter] :
       {std::pair{"checkpoint_v2", "/checkpoint-2"}, {"adapter_v1", ""}}) {
    const std::string folder = JoinPath("tests/testdata", sample);
    const Json metrics =
        Json::Parse(Lockstep("eval --model_name_or_path=", folder, adapter,
                             " --validation_file=tests/testdata/checkpoint_v1/rows.jsonl"));
    EXPECT_NEAR(metrics["eval_loss"].AsDouble(),
                Json::ParseFile(folder + "/evaluation.json")["eval_loss"].AsDouble(), 1e-5);
  }
}

}  // namespace
}  // namespace lockstep
