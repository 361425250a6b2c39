// `compile --quantize`.
#include "kernels/cpu/isa.h"
#include "serving/program.h"
#include "tests/support/chat.h"
#include "tests/support/recipes.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

std::string TrainedModel(const Recipe& recipe) {
  Lockstep(TrainCommand(recipe, ScratchPath("model")),
           "--tokenizer_name=bytes --learning_rate=1e-2");
  return "compile --for=inference --overwrite_output_dir --model_name_or_path=" +
         ScratchPath("model") + " --output_dir=" + ScratchPath("program");
}

TEST(Quantize, ReportsTheSizeAndASmallLossForEachKindOfModel) {
  for (const Recipe& recipe :
       {kRecipes[1], kRecipes[3], kRecipes[4], kRecipes[5], kLlamaLikeRecipes[0]}) {
    SCOPED_TRACE(recipe.name);
    const std::string compile = TrainedModel(recipe);
    const std::string rows = " --max_eval_samples=9 --validation_file=" + RaggedRows();
    const Json plain =
        Json::Parse(Lockstep("eval --model_name_or_path=", ScratchPath("model"), rows));
    int64_t bytes = INT64_MAX;
    for (const auto& [form, most] : {std::pair{"int8", 2e-3}, {"int4", 3e-2}}) {
      const Json report = Json::Parse(Lockstep(compile, " --quantize=", form, rows));
      const double loss = report[form]["eval_loss"].AsDouble();
      EXPECT_EQ(report["fp32"]["eval_loss"], plain["eval_loss"]);
      EXPECT_NE(loss, plain["eval_loss"].AsDouble());
      EXPECT_NEAR(loss, plain["eval_loss"].AsDouble(), most * loss);
      EXPECT_EQ(Json::Parse(Lockstep("eval --program=", ScratchPath("program"), rows))["eval_loss"],
                Json(loss));
      EXPECT_EQ(report[form]["weight_bytes"].AsInt(),
                ReadFile(ScratchPath("program/tensors.safetensors")).size());
      EXPECT_LT(report[form]["weight_bytes"].AsInt(),
                std::min(bytes, report["fp32"]["weight_bytes"].AsInt() * 3 / 4));
      bytes = report[form]["weight_bytes"].AsInt();
    }
    // The validation file was for `compile` alone.
    EXPECT_FAILS(Lockstep("eval --program=", ScratchPath("program")), "needs --validation_file");
  }
}

TEST(Quantize, TheProgramAndItsAnswersAreTheSameOnEveryCpuAndInAnyBatch) {
  std::vector<std::string> isas = kernels::cpu::SupportedIsas();
  if (isas.size() > 1) std::erase(isas, kernels::cpu::kIsaWithoutFma);
  const std::string compile = TrainedModel(kRecipes[4]);
  std::set<std::string> outcomes;
  for (int turn = 0; turn < std::ssize(isas) + 1; ++turn) {
    const std::string machine =
        absl::StrCat(" --isa=", isas[turn % isas.size()], " --threads=", 1 + turn);
    Lockstep(compile, " --quantize=int4", machine);
    outcomes.insert(ReadFile(ScratchPath("program/tensors.safetensors")) +
                    Lockstep("predict --max_new_tokens=5 --temperature=1 --program=",
                             ScratchPath("program"), " --test_file=", RaggedRows(),
                             " --per_device_eval_batch_size=", 1 + 13 * turn, machine));
  }
  EXPECT_EQ(outcomes.size(), 1);
  const std::string text = Lockstep("inspect --function=decode ", ScratchPath("program"));
  EXPECT_THAT(text, AllOf(HasSubstr("block_embedding("), HasSubstr("features=[140,140]"),
                          HasSubstr("cached_attention(")));
}

TEST(Quantize, TheLibraryClassifiesRowsWithoutPaddingAsPredictDoes) {
  for (const Recipe& recipe :
       {kRecipes[1],
        Recipe{"roberta",
               absl::StrCat(R"({"model_type": "roberta", "pad_token_id": 98, )", kEncoder, "}"),
               "--task=classification"}}) {
    Lockstep(TrainedModel(recipe), " --quantize=int8");
    const std::vector<Text> texts = {{"a"}, {"abba and more words"}, {"cab"}};
    const std::vector<Prediction> predictions =
        OrThrow(Program::Load(ScratchPath("program"))).Classify(texts);
    for (size_t i = 0; i < texts.size(); ++i) {
      const Json line = Json::Parse(Lockstep("predict --program=", ScratchPath("program"),
                                             " --test_file=", Scratch("text.txt", texts[i].first)));
      EXPECT_EQ(predictions[i].logits[1],
                static_cast<float>(line["logits"].AsArray()[1].AsDouble()));
    }
  }
}

TEST(Quantize, AnAdapterStaysInFloatsBesideItsBase) {
  const std::string compile = TrainedModel(kRecipes[4]);
  const std::string adapter = " --model_name_or_path=" + ScratchPath("adapter");
  Lockstep("train --use_peft --max_steps=9 --learning_rate=1e-2 --model_name_or_path=",
           ScratchPath("model"), " --train_file=", RaggedRows(),
           " --output_dir=", ScratchPath("adapter"));
  const std::string judged = compile + " --quantize=int8 --validation_file=" + RaggedRows();
  const double base = Json::Parse(Lockstep(judged))["int8"]["eval_loss"].AsDouble();
  const Json tuned = Json::Parse(Lockstep(judged, adapter));
  const double loss = tuned["fp32"]["eval_loss"].AsDouble();
  EXPECT_NEAR(tuned["int8"]["eval_loss"].AsDouble(), loss, (base - loss) / 10);
}

TEST(Quantize, AnAdapterOfRank64IsRoundedToo) {
  const std::string compile = TrainedModel(kRecipes[4]);
  const auto bytes_at = [&](int rank) {
    const std::string adapter = ScratchPath(absl::StrCat("adapter", rank));
    Lockstep("train --use_peft --max_steps=1 --lora_r=", rank,
             " --model_name_or_path=", ScratchPath("model"), " --train_file=", RaggedRows(),
             " --output_dir=", adapter);
    return Json::Parse(Lockstep(
        compile, " --quantize=int8 --model_name_or_path=", adapter))["int8"]["weight_bytes"]
        .AsInt();
  };
  EXPECT_LT(bytes_at(64), bytes_at(63));
}

TEST(Quantize, JudgingSaysEachNoteOnce) {
  const std::string compile = TrainedModel(kRecipes[1]);
  const std::vector<std::string> lines = absl::StrSplit(
      NotesOf([&] {
        Lockstep(compile, " --quantize=int8 --max_seq_length=9 --validation_file=", RaggedRows());
      }),
      '\n');
  EXPECT_THAT(lines, testing::Contains(HasSubstr("were truncated")));
  EXPECT_EQ(std::set(lines.begin(), lines.end()).size(), lines.size());
}

TEST(Quantize, WhatCannotTakeEffectIsRefusedAndAnEarlierProgramStays) {
  const std::string compile = TrainedModel(kRecipes[4]);
  Lockstep(compile);
  const std::string earlier = ReadFile(ScratchPath("program/program.json"));
  EXPECT_FAILS(Lockstep(compile, " --quantize=int8 --bf16"),
               "--bf16 has no effect with --quantize");
  EXPECT_FAILS(Lockstep(compile, " --quantize=int8 --device=cuda"), "--quantize is for the CPU");
  EXPECT_FAILS(Lockstep(compile, " --quantize=int8 --load_in_4bit"), "would round again");
  EXPECT_FAILS(Lockstep(compile, " --quantize=int8 --for=training"),
               "no effect with --for=training");
  EXPECT_FAILS(Lockstep(compile, " --quantize=q4_0"), "int8");
  EXPECT_FAILS(Lockstep(compile, " --validation_file=", RaggedRows()), "to judge --quantize");
  EXPECT_FAILS(Lockstep(compile, " --quantize=int8 --validation_file=", Scratch("bad.jsonl", "{")),
               "bad.jsonl");
  EXPECT_FAILS(
      Lockstep(compile, " --quantize=int8 --model_name_or_path=", Reference("models/llama")),
      "side of less than 64");
  EXPECT_FAILS(Lockstep("generate --prompt=a --model_name_or_path=", ScratchPath("program")),
               "take it as --program");
  EXPECT_EQ(ReadFile(ScratchPath("program/program.json")), earlier);
}

}  // namespace
}  // namespace lockstep
