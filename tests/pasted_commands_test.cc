// Commands in the manner of Transformers' example scripts, TRL's and PaddleNLP's.
#include "core/version.h"
#include "tests/support/encoder_recipes.h"
#include "tests/support/small_bert.h"

namespace lockstep::small_bert {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::string Model(const std::string& type, const std::string& architecture) {
  Json config = SmallEncoder(type);
  config.Set("architectures", Json::Array{architecture});
  config.Set("max_position_embeddings", 200);
  if (type == "t5") config = Json::Parse(absl::StrCat(kT5, "}"));
  return absl::StrCat("train --overwrite_output_dir --output_dir ", ScratchPath("out"),
                      " --tokenizer_name bytes --config_name ",
                      Scratch(type + ".json", config.ToString()), " ");
}

std::string Files(const std::string& name, const std::string& contents) {
  return absl::StrCat(" --do_train --do_eval --train_file ", Scratch(name, contents),
                      " --validation_file ", ScratchPath(name), " ");
}

Json LastLine() { return JsonLines(ScratchPath("out/metrics.jsonl")).back(); }

TEST(Pasted, CommandsRunWithOnlyThePathsChanged) {
  const std::string encoder = Model("roberta", "RobertaForMaskedLM");
  Lockstep(encoder, Files("mrpc.csv", "sentence1,sentence2,label,idx\na,b,0,0\nc,d,1,1\n"),
           "--task_name mrpc --max_seq_length 128 --per_device_train_batch_size 32 --learning_rate "
           "2e-5 --num_train_epochs 3");
  EXPECT_TRUE(LastLine().Has("eval_f1/equivalent"));
  Lockstep(encoder, Files("stars.csv", "body,stars\na,1\nb,5\n"),
           "--shuffle_train_dataset --metric_name accuracy --text_column_names body "
           "--label_column_name stars --report_to none");
  EXPECT_TRUE(LastLine().Has("eval_f1/5"));
  Lockstep(encoder, Files("ner.json", R"({"words": ["a", "b"], "ner_tags": ["B-PER", "O"]})"));
  EXPECT_TRUE(LastLine().Has("eval_f1/PER"));
  EXPECT_TRUE(
      Json::ParseFile(ScratchPath("out/tokenizer_config.json")).Bool("add_prefix_space", false));

  const std::string t5 =
      Model("t5", "") +
      "--per_device_eval_batch_size=4 --predict_with_generate --max_target_length 4 ";
  Lockstep(t5, Files("news.csv", "text,summary\na long text,short\n"),
           "--source_prefix summarize:");
  EXPECT_TRUE(LastLine().Has("eval_rougeL"));
  Lockstep(t5, Files("wmt.json", R"({"translation": {"en": "yes", "ro": "da"}})"),
           "--source_lang en --target_lang ro");
  EXPECT_TRUE(LastLine().Has("eval_bleu"));

  Lockstep(Model("llama", "LlamaForCausalLM"),
           Files("pairs.jsonl", R"({"prompt": "a", "chosen": "b", "rejected": "c"})"),
           "--eval_strategy steps --eval_steps 50 --no_remove_unused_columns --use_peft --lora_r "
           "32 --lora_alpha 16");
  EXPECT_TRUE(LastLine().Has("eval_rewards/margins"));
}

TEST(Pasted, AnEmbeddingModelClassifiesLabelledTextsButNotScoredPairs) {
  const std::string train = "train --max_steps=1 --model_name_or_path=" + Reference("embedding") +
                            " --output_dir=" + ScratchPath("out");
  EXPECT_FAILS(Lockstep(train, Files("a.csv", "sentence1,sentence2,label\nw1,w2,0\nw1,w1,1\n")),
               "give --task");
  Lockstep(train, Files("a.csv", "text,label\nw1,0\nw2,1\n"));
  EXPECT_TRUE(LastLine().Has("eval_macro_f1"));
}

TEST(Pasted, AllFaultsComeInOneMessageWithWhatToDo) {
  const std::string message = FailureOf([] {
    Lockstep(
        Model("llama", "LlamaForCausalLM"),
        "--dataset_name a/b --num_train_epochs 1 --max_steps 1000 --push_to_hub --report_to wandb "
        "--lerning_rate 1 --frobnicate --hub_token SECRET --seed x");
  });
  EXPECT_THAT(
      message,
      AllOf(HasSubstr("9 things must change"),
            HasSubstr("--dataset_name: data sets are not downloaded"),
            HasSubstr("--num_train_epochs has no effect"), HasSubstr("nothing is uploaded"),
            HasSubstr("--report_to with that value"), HasSubstr("did you mean --learning_rate?"),
            HasSubstr("unknown flag --frobnicate\n"), Not(HasSubstr("SECRET"))));
}

TEST(Pasted, AFlagThatCannotChangeTheResultGetsANote) {
  const std::string rows = Reference("files/rows.csv");
  Train(rows, "--task=classification --max_steps=2");
  const std::string expected = Outcome(ScratchPath("out"));
  EXPECT_THAT(
      Said([&] {
        Train(rows,
              "--task=classification --max_steps=2 --report_to none --dataloader_num_workers 4");
      }),
      AllOf(HasSubstr("No effect: --report_to"), HasSubstr("No effect: --dataloader_num_workers")));
  EXPECT_TRUE(Outcome(ScratchPath("out")) == expected);
  EXPECT_EQ(Lockstep("--version"), absl::StrCat("lockstep ", kVersion, "\n"));
}

TEST(Pasted, StepsMayBeSharesAndAResumeMayBeTrue) {
  const std::string rows = Reference("files/rows.csv");
  const std::string out = ScratchPath("out");
  const std::string flags =
      "--task=classification --max_steps=10 --warmup_steps 0.4 --logging_steps 0.3 --save_steps "
      "0.6 ";
  EXPECT_FAILS(Train(rows, flags + "--resume_from_checkpoint True"), "has no checkpoint");
  Train(rows, flags);
  EXPECT_THAT(Logged(out, "step"), ElementsAre(3, 6, 9, 10));
  EXPECT_NEAR(Logged(out, "learning_rate")[0], 0.005, 1e-9);
  EXPECT_THAT(Said([&] { Train(rows, flags + "--resume_from_checkpoint True"); }),
              HasSubstr("Resuming from " + out + "/checkpoint-6"));
  EXPECT_FAILS(Train(rows, "--warmup_steps 1.5"), "a whole number, or a share below 1");
}

TEST(Pasted, DoPredictAnswersWithTheSavedModel) {
  const std::string rows = Reference("files/rows.parquet");
  for (int run = 0; run < 2; ++run) Train(rows, "--do_predict --test_file=" + rows);
  const Json::Array answers = JsonLines(ScratchPath("out/predictions.jsonl"));
  EXPECT_EQ(answers, Predict(rows));
  EXPECT_EQ(answers.at(1)["label"].AsString(), "neg");
  EXPECT_FAILS(Train(rows, "--do_predict"), "--do_predict needs --test_file");
  EXPECT_FAILS(Train(rows, "--test_file=" + rows),
               "--test_file has no effect without --do_predict");
}

}  // namespace
}  // namespace lockstep::small_bert
