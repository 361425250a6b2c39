// Frozen weights in 16, 8 and 4 bits, through the trainer. A narrower form must give the bytes that
// an f32 file of the same values gives.
#include "nn/frozen.h"

#include "models/hf/source.h"
#include "tests/support/recipes.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

constexpr char kWithAdapter[] = " --use_peft --lora_r=3 --lora_target_modules=all-linear ";

const Recipe& RecipeNamed(std::string_view name) {
  return *std::ranges::find(kRecipes, name, &Recipe::name);
}

// The recipe's model after one step, in f32.
std::string TrainedBase(const Recipe& recipe) {
  Lockstep(TrainCommand(recipe, ScratchPath("base")), "--max_steps=1");
  return ScratchPath("base");
}

std::string Exported(const std::string& model, const std::string& dtype, const std::string& name) {
  Lockstep("export --overwrite_output_dir --model_name_or_path=", model, " --dtype=", dtype,
           " --output_dir=", ScratchPath(name));
  return ScratchPath(name);
}

// An f32 copy of a causal model, with the values that quantizing gives.
std::string Dequantized(const std::string& base, nn::Quantization quantization) {
  models::ModelSource source(base, /*weights=*/true);
  const models::LoadedModel loaded = source.Build(models::Head::kCausalLm, source.config(), 0);
  loaded.model->SetFrozen(true);
  nn::Quantize(*loaded.model, quantization);
  models::SaveModel(ScratchPath("dequantized"), loaded, std::nullopt);
  return ScratchPath("dequantized");
}

std::string TuneCommand(const std::string& base, const std::string& flags) {
  return absl::StrCat(" --model_name_or_path=", base, kWithAdapter, "--train_file=", RaggedRows(),
                      " --max_steps=2 --per_device_train_batch_size=2 --logging_steps=1 "
                      "--learning_rate=1e-2 ",
                      flags);
}

// The adapter's bytes, after a run into "tuned".
std::string Tune(const std::string& base, const std::string& flags) {
  Lockstep("train --overwrite_output_dir --output_dir=", ScratchPath("tuned"),
           TuneCommand(base, flags));
  return ReadFile(ScratchPath("tuned/adapter_model.safetensors"));
}

std::string Evaluate(const std::string& flags) {
  return Lockstep("eval --max_eval_samples=3 --validation_file=", RaggedRows(), " ", flags);
}

Json PlannedMemory(const std::string& base, const std::string& flags) {
  return Json::Parse(Lockstep("plan --json", TuneCommand(base, flags)))["ranks"]
      .AsArray()[0]["memory_bytes"];
}

TEST(FrozenBase, In16BitsGivesTheBytesOfItsF32Copy) {
  for (const auto& [name, dtype, flags] :
       {std::array{"gpt2", "bfloat16", ""},
        {"llama", "float16", "--mode=eager --bf16"},
        {"t5", "bfloat16", "--fp16 --scale_loss=8 --recompute"}}) {
    SCOPED_TRACE(name);
    const std::string narrow = Exported(TrainedBase(RecipeNamed(name)), dtype, "narrow");
    const std::string wide = Exported(narrow, "float32", "wide");
    EXPECT_TRUE(Tune(narrow, flags) == Tune(wide, flags));
    EXPECT_EQ(Evaluate("--model_name_or_path=" + narrow), Evaluate("--model_name_or_path=" + wide));
  }
}

// Training holds a base as it does any weight, so its first loss is an independent result.
TEST(FrozenBase, UnderAutocastIsRoundedAsATrainedOneIs) {
  for (const auto& [name, flags] : {std::array{"gpt2", "--bf16"},
                                    {"gpt2", "--bf16 --fp16_opt_level=O2"},
                                    {"gpt2", "--bf16 --amp_custom_black_list=linear"},
                                    {"t5", "--fp16 --scale_loss=8"}}) {
    SCOPED_TRACE(flags);
    const std::string base = TrainedBase(RecipeNamed(name));
    Tune(base, absl::StrCat(flags, " --max_steps=1"));
    Lockstep("train --overwrite_output_dir --per_device_train_batch_size=2 --max_steps=1 ", flags,
             " --logging_steps=1 --model_name_or_path=", base, " --train_file=", RaggedRows(),
             " --output_dir=", ScratchPath("whole"));
    EXPECT_EQ(Logged(ScratchPath("tuned"), "loss"), Logged(ScratchPath("whole"), "loss"));
  }
}

TEST(FrozenBase, QuantizedGivesTheBytesOfItsDequantizedCopy) {
  for (const auto& [name, flag, flags] : {std::array{"llama", " --load_in_4bit", ""},
                                          {"gpt2", " --load_in_4bit", "--bf16 --mode=eager"},
                                          {"gpt2", " --load_in_8bit", "--recompute"}}) {
    SCOPED_TRACE(absl::StrCat(name, flag));
    const std::string base = TrainedBase(RecipeNamed(name));
    const std::string copy =
        Dequantized(base, std::string_view(flag).ends_with("4bit") ? nn::Quantization::kNf4
                                                                   : nn::Quantization::kInt8);
    const std::string quantized = Tune(base, absl::StrCat(flags, flag));
    EXPECT_TRUE(quantized == Tune(copy, flags));
    EXPECT_FALSE(quantized == Tune(base, flags));
    EXPECT_EQ(Evaluate("--model_name_or_path=" + base + flag),
              Evaluate("--model_name_or_path=" + copy));
  }
}

TEST(FrozenBase, AnAdapterRemembersItsQuantizationAndExportDropsIt) {
  const std::string base = TrainedBase(RecipeNamed("llama"));
  Tune(base, "--load_in_4bit --save_steps=1");
  const std::string tuned = "--model_name_or_path=" + ScratchPath("tuned");
  const std::string plain = Evaluate(tuned + " --load_in_4bit=false");
  EXPECT_EQ(Evaluate(tuned), Evaluate(tuned + " --load_in_4bit"));
  EXPECT_NE(Evaluate(tuned), plain);
  EXPECT_EQ(Evaluate(tuned + " --load_in_8bit"),
            Evaluate(tuned + " --load_in_8bit --load_in_4bit=false"));

  testing::internal::CaptureStderr();
  const std::string merged = Exported(ScratchPath("tuned"), "float32", "merged");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("--load_in_4bit"));
  EXPECT_NEAR(Json::Parse(Evaluate("--model_name_or_path=" + merged))["eval_loss"].AsDouble(),
              Json::Parse(plain)["eval_loss"].AsDouble(), 1e-5);
}

TEST(FrozenBase, ResumesOnlyInTheSameFormat) {
  const std::string base = TrainedBase(RecipeNamed("llama"));
  const std::string straight = Tune(base, "--load_in_8bit --save_steps=1");
  const auto resume = [&](const std::string& flags) {
    Lockstep("train --output_dir=", ScratchPath("resumed"), TuneCommand(base, flags),
             " --resume_from_checkpoint=", ScratchPath("tuned/checkpoint-1"));
    return ReadFile(ScratchPath("resumed/adapter_model.safetensors"));
  };
  EXPECT_FAILS(resume(""), "load_in_8bit");
  EXPECT_FAILS(resume("--load_in_4bit"), "load_in_");
  EXPECT_TRUE(resume("--load_in_8bit --mode=eager") == straight);
}

TEST(FrozenBase, RunsInCompiledPrograms) {
  const std::string wide = Exported(TrainedBase(RecipeNamed("gpt2")), "float32", "wide");
  const std::string base = Exported(wide, "bfloat16", "narrow");
  const std::string program = ScratchPath("program");
  const auto run = [&](const std::string& flags) {
    Lockstep("train --overwrite_output_dir --program=", program,
             " --output_dir=", ScratchPath("ran"), flags);
    return ReadFile(ScratchPath("ran/adapter_model.safetensors"));
  };
  for (const char* flags : {"--load_in_4bit", "--fp16 --scale_loss=8"}) {
    Lockstep("compile --for=training --overwrite_output_dir --output_dir=", program,
             TuneCommand(base, flags));
    EXPECT_TRUE(run("") == Tune(base, flags)) << flags;
    EXPECT_FAILS(run(" --model_name_or_path=" + wide), "in bf16, which would round its values");
    EXPECT_FAILS(run(" --load_in_8bit"), "conflicts with the program");
  }

  const std::string model = "--load_in_4bit --model_name_or_path=" + base;
  Lockstep("compile --for=inference --overwrite_output_dir --output_dir=", program, " ", model);
  EXPECT_EQ(Evaluate("--program=" + program), Evaluate(model));
  EXPECT_THAT(Lockstep("inspect ", program), HasSubstr("encoded_linear"));
}

// Its f32 model's loss is 1.0495.
TEST(FrozenBase, AStoredProgramWithCodesStillRuns) {
  const std::string row = Scratch("row.jsonl", R"({"input_ids": [3, 1, 4, 1, 5, 9, 2, 6]})");
  const Json metrics =
      Json::Parse(Lockstep("eval --program=tests/testdata/program_nf4 --validation_file=", row));
  EXPECT_NEAR(metrics["eval_loss"].AsDouble(), 1.049101, 1e-5);
}

TEST(FrozenBase, IsPlannedAtItsOwnSize) {
  const std::string wide = TrainedBase(RecipeNamed("llama"));
  const std::string base = Exported(wide, "bfloat16", "narrow");
  const auto saved = [&](const std::string& model, const std::string& flags) {
    return PlannedMemory(wide, "")["weights"].AsInt() -
           PlannedMemory(model, flags)["weights"].AsInt();
  };
  constexpr int64_t kInBlocks = int64_t{2} * 132 * (2 * 132 + 2 * 44 + 3 * 140);
  constexpr int64_t kInTable = int64_t{301} * 132;
  EXPECT_EQ(saved(base, ""), 2 * (kInBlocks + 2 * kInTable));
  EXPECT_EQ(saved(wide, "--bf16"), 2 * (kInBlocks + kInTable));
  EXPECT_NEAR(saved(wide, "--load_in_4bit"), (4 - 4.5 / 8) * kInBlocks, 200);
}

TEST(FrozenBase, FlagsThatCannotTakeEffectAreRefused) {
  const std::string train = TrainCommand(RecipeNamed("gpt2"), ScratchPath("out"));
  EXPECT_FAILS(Lockstep(train, "--load_in_4bit"), "add --use_peft");
  EXPECT_FAILS(Lockstep(train, kWithAdapter, "--load_in_4bit --load_in_8bit"), "not both");
}

}  // namespace
}  // namespace lockstep
