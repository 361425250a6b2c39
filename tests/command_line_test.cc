// The `lockstep` program as a user meets it: flags, files, messages and the output folder.
#include "tests/support/run.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const std::string kModel = Reference("models/gpt2");

std::string Train(const std::string& flags) {
  return Lockstep("train --model_name_or_path=", kModel, " --train_file=", kModel,
                  "/rows.jsonl --output_dir=", ScratchPath("out"), " ", flags);
}

std::string TrainOn(std::string_view name, std::string_view contents,
                    const std::string& flags = "") {
  return Train("--train_file=" + Scratch(name, contents) + " " + flags);
}

TEST(Flags, HaveSeveralSpellings) {
  const std::string file =
      Scratch("flags", "# A comment\r\n--max_steps 3\n\n--logging_steps=\"1\"\n--shuffle\n");
  Train(
      "--flagfile " + file +
      " --max-steps 2 --shuffle False --do_train --learning_rate 0.5 --lr_scheduler_type=constant");
  EXPECT_THAT(Logged(ScratchPath("out"), "learning_rate"), ElementsAre(0.5, 0.5));
  EXPECT_THAT(Lockstep("eval --help"),
              AllOf(HasSubstr("--validation_file"), Not(HasSubstr("--learning_rate"))));
}

TEST(Flags, ProfileReportsTheStepsAfterTheFirst) {
  testing::internal::CaptureStderr();
  Train("--profile --max_steps=3");
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              AllOf(HasSubstr("the mean of 2"), HasSubstr("  unpadded_attention_grad\n")));
}

TEST(Flags, OneThatCannotTakeEffectIsRefused) {
  const std::pair<const char*, const char*> cases[] = {
      {"--dataset_name=x", "Lockstep has no --dataset_name: data sets are not downloaded"},
      {"--lerning_rate=1", "unknown flag --lerning_rate; did you mean --learning_rate?"},
      {"--learning_rate=fast", "--learning_rate=fast: it must be a number"},
      {"--learning_rate=nan", "it must be a number"},
      {"--threads=0", "--threads=0: it must be at least 1"},
      {"--seed", "--seed needs a value"},
      {"--device=gpu",
       "--device=cuda: this build has no CUDA back end; build it with --config=cuda"},
      {"--device=cuda --isa=avx2", "--isa has no effect with --device=cuda"},
      {"--profile --max_steps=1", "needs at least two"},
      {"--mode=lazy", "it must be one of: static, eager"},
      {"--isa=mmx", "--isa: this machine has no instruction set 'mmx'"},
      {"--prompt=a", "--prompt has no effect on this command"},
      {"--program=x", "there is no program folder x"},
      {"--eval_steps=2", "--eval_steps has no effect without --validation_file"},
      {"--optim=sgd --adam_beta1=0.5", "--adam_beta1 has no effect with --optim=sgd"},
      {"--max_steps=2 --num_train_epochs=1", "give one of them"},
      {"--global_batch_size=12", "not a multiple"},
      {"--mode=eager --dump_passes=x", "--dump_passes has no effect"},
      {"--max_seq_length=999", "more than the model's 24 positions"},
      {"--config_name=x", "not both"},
      {"stray", "unexpected argument"},
  };
  for (const auto& [flags, message] : cases)
    EXPECT_FAILS(Train(absl::StrCat("--seed=1 ", flags)), message);
  EXPECT_FAILS(Lockstep("trian"), "did you mean 'train'");
  EXPECT_FALSE(IsFolder(ScratchPath("out")));
}

TEST(Flags, EachRowAgreesWithItselfAndWithTheOthers) {
  using trainer::FindFlag;
  using trainer::Flag;
  using trainer::WordsIn;
  for (const Flag& flag : trainer::AllFlags()) {
    SCOPED_TRACE(flag.name);
    EXPECT_EQ(FindFlag(flag.name), &flag);
    for (const std::string_view alias : WordsIn(flag.aliases)) EXPECT_EQ(FindFlag(alias), &flag);
    EXPECT_THAT(WordsIn(flag.tasks), testing::IsSubsetOf(WordsIn(FindFlag("task")->choices)));
    const Flag* rival = FindFlag(flag.rival);
    EXPECT_TRUE(flag.rival.empty() || (rival != nullptr && rival->rival == flag.name));
    // What changes the examples changes the result, so a resume and all ranks must agree on it.
    EXPECT_FALSE(flag.Has(Flag::kInCacheKey) &&
                 (flag.effect == Flag::kSameResult || flag.Has(Flag::kPerHost)));
    EXPECT_TRUE(flag.Has(Flag::kInCacheKey) || !flag.Has(Flag::kColumn));
    const std::string usual = trainer::FlagText({}, flag.name);
    if (flag.choices.empty()) continue;
    const std::vector<std::string_view> choices = WordsIn(flag.choices);
    EXPECT_TRUE(usual.empty() || std::ranges::count(choices, usual) == 1);
    for (const std::string_view synonym : WordsIn(flag.synonyms))
      EXPECT_THAT(choices, testing::Contains(synonym.substr(synonym.find('=') + 1)));
  }
}

TEST(Errors, KeepTheirKindUpToTheCommandsStatus) {
  using Code = absl::StatusCode;
  const auto code = [](const std::string& flags) {
    return CatchErrors([&] { Train("--max_steps=1 --save_steps=1 " + flags); }).code();
  };
  EXPECT_EQ(code("--learning_rate=fast"), Code::kInvalidArgument);
  EXPECT_EQ(code("--train_file=none.txt"), Code::kNotFound);
  EXPECT_EQ(code("--flagfile=none.txt"), Code::kNotFound);
  EXPECT_EQ(code("--model_name_or_path=./none"), Code::kNotFound);
  EXPECT_EQ(code("--memory_budget=1MB"), Code::kResourceExhausted);
  EXPECT_EQ(code(""), Code::kOk);
  EXPECT_EQ(code(""), Code::kFailedPrecondition);
  EXPECT_EQ(code("--resume_from_checkpoint=latest --seed=1"), Code::kFailedPrecondition);
  Scratch("out/checkpoint-1/optimizer.safetensors", "damaged");
  EXPECT_EQ(code("--resume_from_checkpoint=latest"), Code::kDataLoss);
}

TEST(BadFiles, GiveOneClearMessage) {
  EXPECT_FAILS(Train("--train_file=none.txt"), "there is no file none.txt");
  EXPECT_FAILS(Train("--model_name_or_path=./none"), "there is no folder ./none");
  EXPECT_FAILS(
      TrainOn("a.jsonl", "{\"input_ids\": [1, 2]}\n{\"input_ids\": [1, 37]}"),
      "a.jsonl:2: input_ids: the token id 37 is out of range: the model's vocab_size is 37");
  EXPECT_FAILS(TrainOn("a.jsonl", R"({"input_ids": [1, 2], "labels": [1]})"),
               "a.jsonl:1: labels has 1 values for 2");
  EXPECT_FAILS(TrainOn("a.jsonl", "\n"), "holds no examples");
  EXPECT_FAILS(TrainOn("a.txt", "hello"), "give --tokenizer_name");
  EXPECT_FAILS(TrainOn("a.txt", "hello", "--tokenizer_name=bytes"),
               "the tokenizer does not fit the model");
  const auto with = [](const Json::Object& changes) {
    return Train("--model_name_or_path=" + ChangedModel(kModel, changes));
  };
  EXPECT_FAILS(
      with({{"n_embd", 8}}),
      "'transformer.wte.weight' has the shape [37,12], and the configuration needs [37,8]");
  EXPECT_FAILS(with({{"n_layer", 3}}), "the weight 'transformer.h.2.ln_1.weight'");
  EXPECT_FAILS(with({{"n_head", 5}}), "the 5 attention heads do not divide");
  EXPECT_FAILS(with({{"add_cross_attention", true}}),
               "\"add_cross_attention\": true is not supported");
  EXPECT_FAILS(with({{"model_type", "mamba"}}), "\"model_type\" is 'mamba'");
  const std::string folder = ChangedModel(kModel, {});
  Scratch("changed/model.safetensors", ReadFile(kModel + "/model.safetensors").substr(0, 9000));
  EXPECT_FAILS(Train("--model_name_or_path=" + folder), "model.safetensors: the file is truncated");
  EXPECT_FALSE(IsFolder(ScratchPath("out")));
}

TEST(Output, AModelIsReplacedOnlyWhenAskedAndOnlyByAWholeOne) {
  Train("--max_steps=1 --tokenizer_name=bytes");
  const std::string weights = ReadFile(ScratchPath("out/model.safetensors"));
  EXPECT_FAILS(Train("--max_steps=2"), "already holds a model");
  EXPECT_FAILS(Train("--overwrite_output_dir --optim=sgd --max_grad_norm=0 --learning_rate=1e9"),
               "its gradient is not finite");
  EXPECT_TRUE(ReadFile(ScratchPath("out/model.safetensors")) == weights);
  Train("--max_steps=2 --overwrite_output_dir");
  EXPECT_FALSE(ReadFile(ScratchPath("out/model.safetensors")) == weights);
  EXPECT_FALSE(IsFile(ScratchPath("out/tokenizer.json")));
}

TEST(Output, MetricsFollowTheIntervals) {
  Train(
      "--num_train_epochs=2.5 --max_train_samples=9 --per_device_train_batch_size=5 "
      "--logging_steps=2 --validation_file=" +
      kModel + "/rows.jsonl --max_eval_samples=3 --dump_passes=" + ScratchPath("passes"));
  EXPECT_THAT(Logged(ScratchPath("out"), "step"), ElementsAre(2, 2, 4, 4, 5, 5));
  EXPECT_THAT(Logged(ScratchPath("out"), "eval_samples"), ElementsAre(3, 3, 3));
  EXPECT_THAT(ReadFile(ScratchPath("passes/train.1.dead_code.txt")),
              HasSubstr("input %input_ids: i64[1,tokens]"));
}

TEST(Accumulation, MicroBatchesWithOneSevenAndNoLabelsGiveOneBatchsGradient) {
  const std::string rows = R"({"input_ids": [1, 2]}
{"input_ids": [3, 4, 5, 6, 7, 8, 9, 10]}
{"input_ids": [5, 6, 7], "labels": [-100, -100, -100]})";
  const auto first_step = [&](const std::string& batch) {
    TrainOn("a.jsonl", rows, "--overwrite_output_dir --max_steps=1 --logging_steps=1 " + batch);
    return std::pair(Logged(ScratchPath("out"), "loss")[0],
                     Logged(ScratchPath("out"), "grad_norm")[0]);
  };
  const auto [loss, norm] = first_step("--per_device_train_batch_size=3");
  for (const std::string sum : {"exact", "fast"}) {
    const auto split =
        first_step("--per_device_train_batch_size=1 --global_batch_size=3 --gradient_sum=" + sum);
    EXPECT_NEAR(split.first / loss, 1, 1e-6);
    EXPECT_NEAR(split.second / norm, 1, 1e-6);
  }
}

TEST(Text, IsLearnedFromBytesAndContinuedPastTheLastPosition) {
  std::string text;
  for (int i = 0; i < 200; ++i) text += "añob\r\n";
  const std::string config =
      R"({"model_type": "gpt2", "vocab_size": 256, "n_positions": 16, "n_embd": 32, "n_head": 2, "n_layer": 1})";
  const std::string file = Scratch("a.txt", "\xef\xbb\xbf" + text);
  Lockstep("train --config_name=", Scratch("config.json", config),
           " --tokenizer_name=bytes --train_file=", file, " --validation_file=", file,
           " --output_dir=", ScratchPath("out"),
           " --max_steps=150 --learning_rate=1e-2 --eval_strategy=no");
  EXPECT_THAT(Logged(ScratchPath("out"), "eval_samples"), ElementsAre(200 * 6 / 16));
  const std::string generate =
      "generate --model_name_or_path=" + ScratchPath("out") + " --prompt=a --max_new_tokens=27";
  EXPECT_EQ(Lockstep(generate), "añob\nañob\nañob\nañob\naño\n");
  EXPECT_EQ(Lockstep(generate, " --top_k=1"), Lockstep(generate));
  EXPECT_EQ(Lockstep(generate, " --temperature=3"),
            Lockstep(generate, " --temperature=3 --mode=eager"));
  EXPECT_NE(Lockstep(generate, " --temperature=3"),
            Lockstep(generate, " --temperature=3 --seed=1"));
}

}  // namespace
}  // namespace lockstep
