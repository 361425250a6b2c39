// `compile`, `--program` and `inspect`.
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "io/manifest.h"
#include "serving/program.h"
#include "tests/support/recipes.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

// A program of a copy of the reference model, which is deleted afterwards.
std::string Compiled(const std::string& name, const std::string& flags = "") {
  const std::string source = ChangedModel(Reference("models/" + name), {});
  Lockstep("compile --for=inference --overwrite_output_dir --model_name_or_path=", source,
           " --output_dir=", ScratchPath("program"), " ", flags);
  RemoveAll(source);
  return ScratchPath("program");
}

std::string WithLetters() { return " --tokenizer_name=" + Reference("letters.json"); }

// Wide enough that its weights are packed.
std::string TrainedClassifier() {
  const std::string rows = Scratch("rows.csv", "text,label\ngood,yes\nvery bad,no\nso so,maybe\n");
  Lockstep(TrainCommand(kRecipes[1], ScratchPath("model")),
           "--tokenizer_name=bytes --train_file=", rows);
  return ScratchPath("model");
}

TEST(Inference, AClassifierGivesPredictsBitsWithItsSourceDeleted) {
  const std::string model = TrainedClassifier();
  std::string rows;
  std::vector<Text> texts;
  for (const int length : {1, 70, 9, 600, 33, 2, 130}) {
    texts.push_back({std::string(length, static_cast<char>('a' + length % 26))});
    rows += Json(Json::Object{{"text", texts.back().first}}).ToString() + "\n";
  }
  const std::string predict =
      "predict --test_file=" + Scratch("test.jsonl", rows) + " --per_device_eval_batch_size=";
  std::map<std::pair<int, int>, std::string> expected;
  for (int precision = 0; precision < 3; ++precision) {
    for (const int batch : {1, 3, 7})
      expected[{precision, batch}] = Lockstep(
          predict, batch, " --mode=eager --model_name_or_path=", model, kPrecisions[precision]);
    Lockstep("compile --for=inference --model_name_or_path=", model,
             " --output_dir=", ScratchPath("program"), precision, kPrecisions[precision]);
  }
  RemoveAll(model);
  for (const auto& [key, lines] : expected)
    EXPECT_EQ(Lockstep(predict, key.second, " --program=", ScratchPath("program"), key.first),
              lines);

  const std::vector<Prediction> predictions =
      OrThrow(Program::Load(ScratchPath("program0"))).Classify(texts);
  const Json::Array lines = JsonLines(Scratch("expected.jsonl", expected[{0, 7}]));
  ASSERT_EQ(predictions.size(), lines.size());
  for (size_t i = 0; i < lines.size(); ++i) {
    EXPECT_EQ(predictions[i].label, lines[i]["label"].AsString());
    for (int j = 0; j < 3; ++j)
      EXPECT_EQ(predictions[i].logits.at(j),
                static_cast<float>(lines[i]["logits"].AsArray()[j].AsDouble()));
  }
  const std::string text = Lockstep("inspect ", ScratchPath("program0"));
  EXPECT_THAT(text, AllOf(HasSubstr("packed_linear("), HasSubstr("i64[batch,seq]"),
                          Not(HasSubstr("dropout(")), Not(HasSubstr(" backward"))));
}

TEST(Inference, EveryFamilyEvaluatesAndGeneratesAsItsModelDoes) {
  for (const std::string name : {"gpt2", "llama", "llama_yarn", "t5", "t5_v1_1", "bert_masked_lm",
                                 "ernie_pretraining", "ernie_regression"}) {
    const std::string program = Compiled(name, WithLetters());
    const std::string model = Reference("models/" + name);
    const std::string eval = "eval --validation_file=" + model + "/rows.jsonl";
    EXPECT_EQ(Lockstep(eval, " --program=", program),
              Lockstep(eval, " --model_name_or_path=", model, WithLetters()))
        << name;
    if (absl::StrContains(name, "er")) continue;
    const std::string generate = "generate --prompt=hello --max_new_tokens=30 --temperature=2";
    const std::string text = Lockstep(generate, " --model_name_or_path=", model, WithLetters());
    EXPECT_EQ(Lockstep(generate, " --program=", program), text) << name;
    EXPECT_EQ((name[0] == 't' ? "" : "hello") +
                  OrThrow(Program::Load(program)).Generate("hello", {30, 2}) + "\n",
              text)
        << name;
  }
}

TEST(Inference, AnyDamagedOrMissingFileIsRefusedByName) {
  const std::string program = Compiled("gpt2", WithLetters());
  for (const std::string& name : ListFolder(program)) {
    const std::string path = JoinPath(program, name);
    const std::string whole = ReadFile(path);
    std::string flipped = whole;
    flipped[whole.size() / 2] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, whole.size() / 2)}) {
      WriteFile(path, damaged);
      EXPECT_THAT(Program::Load(program).status().message(), HasSubstr(name));
    }
    RemoveAll(path);
    EXPECT_FAILS(Lockstep("generate --prompt=a --program=", program), name);
    WriteFile(path, whole);
  }
  Json manifest = ReadManifest(program, "program.json", 1);
  manifest.Set("format_version", 2);
  WriteManifest(program + "/program.json", manifest);
  EXPECT_FAILS(OrThrow(Program::Load(program)),
               "has format version 2, and this release reads up to 1");
}

TEST(Inference, WhatCannotTakeEffectIsRefused) {
  const std::string program = Compiled("gpt2", WithLetters());
  const std::string generate = "generate --prompt=a --program=" + program;
  EXPECT_FAILS(Lockstep(generate, " --bf16"), "conflicts with the program");
  EXPECT_FAILS(Lockstep(generate, " --mode=eager"), "conflicts with the program");
  EXPECT_FAILS(Lockstep(generate, " --model_name_or_path=x"), "has no effect beside --program");
  EXPECT_FAILS(Lockstep("train --program=", program), "needs --for=training");
  EXPECT_FAILS(
      Compiled("gpt2", "--context_parallel_degree=2 --nproc=2 --quantize=int8 --validation_file=" +
                           RaggedRows()),
      "--context_parallel_degree has no effect with --for=inference");
  EXPECT_FAILS(Compiled("gpt2", "--recompute"), "has no effect with --for=inference");
  const std::string model = ChangedModel(Reference("models/gpt2"), {});
  EXPECT_FAILS(Lockstep("compile --for=inference --overwrite_output_dir --model_name_or_path=",
                        model, " --output_dir=", model),
               "needs a folder of its own");
  EXPECT_FAILS(
      Lockstep("compile --for=inference --model_name_or_path=", model, " --output_dir=", program),
      "already holds a program");
}

std::string CompileCommand(const Recipe& recipe) {
  return absl::StrReplaceAll(TrainCommand(recipe, ScratchPath("job")),
                             {{"train --", "compile --for=training --"}});
}

TEST(Training, AProgramGivesAnOrdinaryRunsBytesInEachLayout) {
  const std::tuple<int, const char*, const char*> cases[] = {
      {0, "", "--recompute"},
      {5, " --fp16 --fp16_opt_level=O2", "--optimize_offload"},
      {1, " --bf16", "--nproc=2 --sharding=stage1 --optimize_cast"},
      {4, "", "--nproc=4 --sharding=stage3 --sharding_parallel_degree=2"},
      {2, "", "--nproc=4 --pipeline_parallel_degree=2 --pipeline_schedule=ZBH1 --sharding=stage2"},
      {5, "",
       "--nproc=4 --tensor_parallel_degree=2 --pipeline_parallel_degree=2 --virtual_pp_degree=2"}};
  for (const auto& [recipe, both, layout] : cases) {
    const std::string common = absl::StrCat(
        "--per_device_train_batch_size=2 --global_batch_size=8 --warmup_steps=1 --validation_file=",
        RaggedRows(), both, " ");
    Shell("trainer/lockstep ", TrainCommand(kRecipes[recipe], ScratchPath("plain")), common);
    Lockstep(CompileCommand(kRecipes[recipe]), common, layout);
    Shell("trainer/lockstep train --overwrite_output_dir --program=", ScratchPath("job"),
          " --output_dir=", ScratchPath("out"));
    EXPECT_TRUE(Outcome(ScratchPath("out")) == Outcome(ScratchPath("plain"))) << layout;
  }
}

TEST(Training, AProgramFixesTheLayoutAndLeavesTheScheduleAndDataFree) {
  const std::string model = Reference("models/gpt2");
  Lockstep("compile --for=training --bf16 --model_name_or_path=", model,
           " --output_dir=", ScratchPath("job"));
  const std::string run =
      absl::StrCat("train --train_file=", model,
                   "/rows.jsonl --max_steps=3 --learning_rate=0.01 --lr_scheduler_type=cosine "
                   "--seed=5 --save_steps=2 --logging_steps=1 --output_dir=");
  const std::string stored =
      absl::StrCat(run, ScratchPath("out"), " --program=", ScratchPath("job"));
  for (const char* flag : {"--nproc=2", "--bf16=false", "--optim=sgd", "--recompute",
                           "--mode=eager", "--weight_decay=0.5"})
    EXPECT_FAILS(Lockstep(stored, " ", flag), "conflicts with the program");
  EXPECT_FAILS(Lockstep(stored, " --global_batch_size=16"),
               "compiled with --gradient_accumulation_steps=1");
  EXPECT_FAILS(
      Lockstep(stored, " --model_name_or_path=", ChangedModel(model, {{"resid_pdrop", 0.3}})),
      "resid_pdrop");

  Lockstep(run, ScratchPath("plain"), " --bf16 --model_name_or_path=", model);
  Lockstep(stored);
  EXPECT_TRUE(Outcome(ScratchPath("out")) == Outcome(ScratchPath("plain")));
  Lockstep(stored, " --resume_from_checkpoint=latest");
  EXPECT_TRUE(Outcome(ScratchPath("out")) == Outcome(ScratchPath("plain")));
}

TEST(Inspect, PrintsProgramsGraphsAndTensors) {
  Lockstep(CompileCommand(kRecipes[5]), "--nproc=2 --pipeline_parallel_degree=2");
  const std::string inspect = "inspect " + ScratchPath("job");
  const std::string text = Lockstep(inspect, " --rank=1 --function=train");
  EXPECT_THAT(text,
              AllOf(HasSubstr(" backward stage 1"), HasSubstr("receive("), HasSubstr(" optimize")));
  EXPECT_THAT(Lockstep(inspect, " --format=dot"),
              AllOf(testing::StartsWith("digraph"), HasSubstr("subgraph cluster_0")));
  EXPECT_FAILS(Lockstep(inspect, " --rank=2"), "has 2 ranks");
  EXPECT_FAILS(Lockstep(inspect, " --function=nothing"), "has no function 'nothing'");
  EXPECT_THAT(Lockstep("inspect ", Reference("models/gpt2")),
              testing::ContainsRegex("transformer.wte.weight +f32.37,12."));
  EXPECT_THAT(Lockstep("inspect tests/testdata/checkpoint_v1_ranks/checkpoint-2"),
              AllOf(HasSubstr("after step 2"), HasSubstr(".exp_avg")));
}

// Every later release must pass this on the same files.
TEST(Format, Version1StillRuns) {
  const std::string sample = "tests/testdata/program_v1/";
  const Json metrics = Json::Parse(
      Lockstep("eval --program=", sample, "inference --validation_file=", sample, "rows.jsonl"));
  const Json expected = Json::ParseFile(sample + "expected.json");
  EXPECT_NEAR(metrics["eval_loss"].AsDouble(), expected["eval_loss"].AsDouble(), 1e-5);
  EXPECT_EQ(OrThrow(Program::Load(sample + "inference")).Generate("ab", {6}),
            expected["text"].AsString());
  Shell("trainer/lockstep train --program=", sample, "training --train_file=", sample,
        "rows.jsonl --output_dir=", ScratchPath("out"));
  EXPECT_NEAR(Logged(ScratchPath("out"), "loss").back(), expected["loss"].AsDouble(), 1e-4);
}

}  // namespace
}  // namespace lockstep
