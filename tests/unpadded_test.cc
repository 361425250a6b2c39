// Batches without padding, packing and the chunked loss, through the whole program.
#include "absl/strings/str_replace.h"
#include "ops/ops.h"
#include "tests/support/recipes.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

// With three chunks of classes.
Recipe WithLargeVocabulary(Recipe recipe) {
  absl::StrReplaceAll({{"301", "8300"}, {"132", "24"}}, &recipe.config);
  return recipe;
}

// Rows whose tokens are all over that vocabulary, and of which only some have a label.
std::string SpreadRows() {
  std::string rows;
  for (int row = 0; row < 6; ++row) {
    Json ids;
    Json labels;
    for (uint64_t i = 0; i < 2 + FoldKey(1, row) % 30; ++i) {
      ids.Append(5 + FoldKey(row, i) % 8290);
      labels.Append(i % 3 == 2 ? Json(kIgnoreLabel) : ids.AsArray().back());
    }
    rows +=
        Json(Json::Object{{"input_ids", ids}, {"labels", labels}, {"label", row % 2}}).ToString() +
        "\n";
  }
  return Scratch("spread.jsonl", rows);
}

// A metric of one's own gets padded batches, so it has the whole run use them.
TrainerSpec PaddingSpec() {
  return {.metrics = {{"width", [](const TensorMap&, const TensorMap& batch) {
                         return std::vector{
                             static_cast<float>(batch.at("input_ids").dim(1).value())};
                       }}}};
}

// One step of SGD at a rate of 1, which leaves the gradients in the weights.
std::string OneStep(const Recipe& recipe, const std::string& out, const std::string& flags,
                    const TrainerSpec& spec = {}) {
  const std::string line =
      absl::StrCat(TrainCommand(recipe, ScratchPath(out)),
                   "--max_steps=1 --optim=sgd --learning_rate=1 --max_grad_norm=0 --shuffle=false",
                   " --max_seq_length=64 --cache_dir=", ScratchPath("cache"),
                   " --train_file=", SpreadRows(), " --validation_file=", SpreadRows(), " ", flags);
  std::ostringstream printed;
  OrThrow(trainer::RunCommand(absl::StrSplit(line, ' ', absl::SkipEmpty()), printed, spec));
  return ScratchPath(out);
}

void ExpectEqualWithinRounding(const std::string& actual, const std::string& expected) {
  for (const char* key : {"loss", "grad_norm", "eval_loss"})
    EXPECT_NEAR(Logged(actual, key).at(0) / Logged(expected, key).at(0), 1, 2e-5) << key;
  const models::WeightFiles ours(WeightsIn(actual));
  const models::WeightFiles theirs(WeightsIn(expected));
  for (const std::string& name : theirs.Names()) {
    const std::vector<float> a = StoredValues(ours, name);
    const std::vector<float> b = StoredValues(theirs, name);
    float farthest = 0;
    for (size_t i = 0; i < a.size(); ++i) farthest = std::max(farthest, std::abs(a[i] - b[i]));
    EXPECT_LT(farthest, 2e-6 * (1 + Logged(expected, "grad_norm")[0])) << name;
  }
}

class Unpadded : public testing::TestWithParam<Recipe> {
 protected:
  const Recipe recipe_ = WithLargeVocabulary(GetParam());
};
INSTANTIATE_TEST_SUITE_P(All, Unpadded, testing::ValuesIn(kRecipes),
                         [](const auto& info) { return info.param.name; });
INSTANTIATE_TEST_SUITE_P(Capped, Unpadded, testing::Values(kLlamaLikeRecipes[0]),
                         [](const auto& info) { return info.param.name; });

TEST_P(Unpadded, GivesThePaddedBatchsLossAndGradientsWithDropoutOn) {
  const std::string padded = OneStep(recipe_, "padded", "", PaddingSpec());
  EXPECT_LT(Logged(padded, "eval_width").at(0), 32);
  ExpectEqualWithinRounding(OneStep(recipe_, "out", "--dump_passes=" + ScratchPath("passes")),
                            padded);
  EXPECT_THAT(ReadFile(ScratchPath("passes/train.0.trace.txt")),
              HasSubstr("input_ids: i64[1,tokens]"));
}

TEST_P(Unpadded, ChunksHaveTheSameBitsInBothModesKeptOrNot) {
  for (const std::string flags :
       {"", " --bf16 --use_peft --lora_target_modules=all-linear", " --bf16"}) {
    EXPECT_TRUE(Outcome(OneStep(recipe_, "out", "--mode=eager --threads=1" + flags)) ==
                Outcome(OneStep(recipe_, "other", "--recompute" + flags)))
        << flags;
  }
}

TEST_P(Unpadded, ARowsLossDoesNotDependOnItsNeighbours) {
  const std::string model = OneStep(recipe_, "out", "");
  // The losses are added exactly, so one other bit in one of them would show.
  const auto metrics = [&](const std::string& flags) {
    return Lockstep("eval --model_name_or_path=", model, " --validation_file=", SpreadRows(), " ",
                    flags);
  };
  for (const std::string precision : {"", " --bf16"})
    EXPECT_EQ(metrics("--per_device_eval_batch_size=1" + precision),
              metrics("--per_device_eval_batch_size=4" + precision));
}

TEST(UnpaddedRows, HaveTheirOwnDynamicRotaryScaling) {
  Recipe recipe = WithLargeVocabulary(kRecipes[4]);
  absl::StrReplaceAll(
      {{"}",
        R"(, "max_position_embeddings": 16, "rope_scaling": {"type": "dynamic", "factor": 4}})"}},
      &recipe.config);
  const std::string eval = "eval --validation_file=" + SpreadRows() +
                           " --model_name_or_path=" + OneStep(recipe, "out", "");
  EXPECT_EQ(Lockstep(eval, " --per_device_eval_batch_size=1"), Lockstep(eval));
}

TEST(UnpaddedRows, AnAdaptersDropoutIsThePaddedBatchsInCrossAttentionToo) {
  // The first step leaves the A matrices alone, and the B matrices show the masks.
  const std::string flags = "--use_peft --lora_dropout=0.5 --lora_target_modules=all-linear";
  const Recipe t5 = WithLargeVocabulary(kRecipes[2]);
  ExpectEqualWithinRounding(OneStep(t5, "out", flags), OneStep(t5, "padded", flags, PaddingSpec()));
}

TEST(UnpaddedRows, ACompiledProgramGivesTheSameEvaluationAndStoresAWeightOnce) {
  const std::string model = OneStep(WithLargeVocabulary(kRecipes[4]), "out", "");
  Lockstep("compile --for=inference --model_name_or_path=", model,
           " --output_dir=", ScratchPath("program"));
  EXPECT_EQ(
      Lockstep("eval --validation_file=", SpreadRows(), " --program=", ScratchPath("program")),
      Lockstep("eval --validation_file=", SpreadRows(), " --model_name_or_path=", model));
  EXPECT_LT(ReadFile(ScratchPath("program/tensors.safetensors")).size(),
            1.2 * static_cast<double>(ReadFile(WeightsIn(model)).size()));
}

TEST(Packing, GivesTheBytesOfTheSameRowsAsOneBatchAndSoThePaddedOnesGradients) {
  for (const Recipe& plain : {kRecipes[1], kRecipes[4], kRecipes[5]}) {
    const Recipe recipe = WithLargeVocabulary(plain);
    const std::string packed =
        OneStep(recipe, "packed", "--packing --per_device_train_batch_size=3");
    EXPECT_TRUE(Outcome(packed) ==
                Outcome(OneStep(recipe, "out", "--per_device_train_batch_size=6")));
    ExpectEqualWithinRounding(packed, OneStep(recipe, "padded", "", PaddingSpec()));
  }
}

TEST(Packing, ShortensAnEpochAndResumesToTheSameBytes) {
  const std::string flags =
      " --packing --max_seq_length=64 --per_device_train_batch_size=2 --max_steps=-1 "
      "--num_train_epochs=2 --save_steps=3";
  const auto train = [&](const char* out) {
    return TrainCommand(WithLargeVocabulary(kRecipes[5]), ScratchPath(out)) + flags;
  };
  testing::internal::CaptureStderr();
  Lockstep(train("whole"));
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::ContainsRegex("Packed 23 examples into 1[0-4] sequences of up to 64"));
  EXPECT_LE(Logged(ScratchPath("whole"), "loss").size(), 14);
  const std::string resume = " --resume_from_checkpoint=" + ScratchPath("whole/checkpoint-3");
  Lockstep(train("out"), resume, " --mode=eager");
  EXPECT_TRUE(ReadFile(WeightsIn(ScratchPath("out"))) == ReadFile(WeightsIn(ScratchPath("whole"))));
  EXPECT_FAILS(Lockstep(train("other"), resume, " --packing=false"),
               "--packing was true and is now false");
  EXPECT_FAILS(Lockstep(train("other"), resume, " --max_seq_length=63"),
               "--max_seq_length, which --packing fills, was 64 and is now 63");
}

TEST(Packing, IsRefusedWhereItCannotWork) {
  EXPECT_FAILS(OneStep(WithLargeVocabulary(kRecipes[2]), "out", "--packing"),
               "--packing has no effect on the task seq2seq");
  EXPECT_FAILS(OneStep(WithLargeVocabulary(kRecipes[5]), "out", "--packing", PaddingSpec()),
               "--packing does not work with a trainer whose own model, loss or metrics");
}

int64_t PlannedActivations(const std::string& config, const std::string& flags) {
  const Json plan =
      Json::Parse(Lockstep("plan --json --config_name=", Scratch("plan.json", config), " ", flags));
  return plan["ranks"].AsArray()[0]["memory_bytes"]["activations"].AsInt();
}

TEST(ChunkedLoss, MemoryDoesNotGrowWithTheVocabularyTimesTheTokens) {
  const auto bytes = [](int vocabulary) {
    return PlannedActivations(
        absl::StrCat(
            R"({"model_type": "gpt2", "n_embd": 64, "n_head": 1, "n_layer": 1, "vocab_size": )",
            vocabulary, "}"),
        "--max_seq_length=1024");
  };
  // Whole logits would take 1 GiB, and then 8.
  EXPECT_LT(bytes(1 << 15), 320 << 20);
  EXPECT_LT(bytes(1 << 18), bytes(1 << 15) + (32 << 20));
}

TEST(UnpaddedRows, ArePlannedByTheirTokensAndNotByTheLongest) {
  std::string rows;
  for (int row = 0; row < 16; ++row)
    rows +=
        Json(Json::Object{{"input_ids", Json::Array(row == 11 ? 400 : 10, 1)}}).ToString() + "\n";
  const Json plan = Json::Parse(
      Lockstep("plan --json --config_name=", Scratch("plan.json", R"({"model_type": "gpt2"})"),
               " --train_file=", Scratch("rows.jsonl", rows)));
  EXPECT_EQ(plan["lengths"]["tokens"].AsInt(), 400 + 7 * 10);
}

}  // namespace
}  // namespace lockstep
