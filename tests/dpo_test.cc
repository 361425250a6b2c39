// Preference rows, and training on them.
#include <cmath>

#include "tests/support/chat.h"

namespace lockstep {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::HasSubstr;

std::string PairRow(const Json& prompt, const Json& chosen, const Json& rejected) {
  Json row = Json::Object{{"chosen", chosen}, {"rejected", rejected}};
  if (!prompt.is_null()) row.Set("prompt", prompt);
  return row.ToString() + "\n";
}

// Both sides of each pair, with brackets around what counts.
std::string SeenPairs(const std::string& rows, const std::string& flags = "",
                      const std::string& name = "pairs.jsonl") {
  const std::string lines =
      Lockstep("tokenize --task=dpo", ChatModel(), "--train_file=", Scratch(name, rows), flags);
  std::string seen;
  for (const std::string_view text : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    const Json line = Json::Parse(text);
    absl::StrAppend(&seen, Bracketed(line["chosen_input_ids"], line["chosen_labels"]), " ",
                    Bracketed(line["rejected_input_ids"], line["rejected_labels"]));
  }
  return seen;
}

Json AssistantSays(const std::string& text) { return Json::Array{Turns({"", text}).AsArray()[1]}; }

TEST(PreferenceRows, EachFormOfAChatGivesOnePair) {
  const Json yes = Turns({"q", "yes"});
  const Json no = Turns({"q", "no"});
  for (const std::string& row :
       {PairRow(Turns({"q"}), AssistantSays("yes"), AssistantSays("no")),
        PairRow(Turns({"q"}), "yes", "no"), PairRow("q", AssistantSays("yes"), AssistantSays("no")),
        PairRow({}, yes, no), PairRow("q", yes, no), PairRow(Turns({"q"}), yes, no)}) {
    EXPECT_EQ(SeenPairs(row), "u:q<end>a:[yes<end>] u:q<end>a:[no<end>]") << row;
  }
  EXPECT_EQ(SeenPairs(PairRow({}, Turns({"q", "a", "r", "x"}), Turns({"q", "a", "r", "y"})), "",
                      "one.json"),
            "u:q<end>a:a<end>u:r<end>a:[x<end>] u:q<end>a:a<end>u:r<end>a:[y<end>]");
}

TEST(PreferenceRows, TextsGetTheEndTokenAndMayShareTheirPrompt) {
  EXPECT_EQ(SeenPairs(PairRow("2+2=", "4", "5")), "2+2=[4<eos>] 2+2=[5<eos>]");
  EXPECT_EQ(SeenPairs("prompt,chosen,rejected\n2+2=,4,5\n", "", "pairs.csv"),
            "2+2=[4<eos>] 2+2=[5<eos>]");
  EXPECT_EQ(SeenPairs(PairRow({}, "It is blue", "It is red")),
            "It is[ blue<eos>] It is[ red<eos>]");
  EXPECT_EQ(SeenPairs(PairRow({}, "café", "cafè")), "caf[é<eos>] caf[è<eos>]");
}

TEST(PreferenceRows, CutAnswersAreReported) {
  const std::string rows = PairRow("ab", "c", "defg") + PairRow("abcd", "e", "f");
  const std::string notes =
      NotesOf([&] { EXPECT_EQ(SeenPairs(rows, " --max_seq_length=4"), "ab[c<eos>] ab[de]"); });
  EXPECT_THAT(notes, HasSubstr("the answer is cut off by --max_seq_length=4: line 1"));
  EXPECT_THAT(notes, HasSubstr("the whole answer is cut off by --max_seq_length=4: line 2"));
}

TEST(PreferenceRows, TheCacheKeepsThemApartFromChatRowsOfTheSameFile) {
  const Json row = Json::Object{{"messages", Turns({"q", "yes"})},
                                {"prompt", "other"},
                                {"chosen", Turns({"q", "yes"})},
                                {"rejected", Turns({"q", "no"})}};
  const std::string notes = NotesOf(
      [&] { EXPECT_EQ(SeenPairs(row.ToString()), "u:q<end>a:[yes<end>] u:q<end>a:[no<end>]"); });
  EXPECT_THAT(notes, HasSubstr("the 'prompt' is not used"));
  EXPECT_THAT(notes, HasSubstr("the column 'messages' is not used"));
  const Json chat =
      Json::Parse(Lockstep("tokenize", ChatModel(), "--train_file=", ScratchPath("pairs.jsonl")));
  EXPECT_EQ(Bracketed(chat["input_ids"], chat["labels"]), "u:q<end>a:[yes<end>]");
}

TEST(PreferenceRows, AmbiguousOnesAreRefused) {
  EXPECT_FAILS(SeenPairs(PairRow({}, "yes", "no")), "pairs.jsonl:1: the row has no 'prompt'");
  EXPECT_FAILS(SeenPairs(R"({"question": "q", "chosen": "The one", "rejected": "The other"})"),
               "if 'question' is the prompt, rename it");
  EXPECT_FAILS(SeenPairs(PairRow("q", "yes", AssistantSays("no"))), "must both be strings");
  EXPECT_FAILS(SeenPairs(R"({"prompt": "q", "chosen": "yes"})"), "rejected");
  EXPECT_FAILS(SeenPairs("text", "", "pairs.txt"), "is plain text");
}

// A saved model whose configuration has dropout.
std::string StartingModel(int seed = 1) {
  const std::string folder = ScratchPath(absl::StrCat("start", seed));
  if (!IsFolder(folder)) {
    Lockstep("train --config_name=", ChatConfig(R"(, "attention_dropout": 0.5)"),
             " --tokenizer_name=", ChatTokenizer(), " --train_file=", RaggedChats(),
             " --max_steps=1 --seed=", seed, " --output_dir=", folder);
  }
  return " --model_name_or_path=" + folder;
}

// 23 pairs make an epoch of four steps, of which the last is short.
std::string TrainOnPairs(const std::string& name, const std::string& flags) {
  Lockstep("train --task=dpo", StartingModel(), " --train_file=", RaggedPairs(),
           " --validation_file=", RaggedPairs(), " --output_dir=", ScratchPath(name),
           " --per_device_train_batch_size=3 --gradient_accumulation_steps=2 --logging_steps=1",
           " --learning_rate=3e-3 --lr_scheduler_type=constant --max_steps=4 ", flags);
  return ScratchPath(name);
}

TEST(Dpo, StartsAtItsReferenceAndLearnsThePreference) {
  for (const std::string flags : {"", "--use_peft --lora_target_modules=all-linear"}) {
    const std::string out =
        TrainOnPairs(flags.empty() ? "whole" : "lora", flags + " --max_steps=24");
    EXPECT_NEAR(Logged(out, "loss")[0], std::log(2), 1e-6);
    EXPECT_NEAR(Logged(out, "rewards/chosen")[0], 0, 1e-6);
    EXPECT_LT(Logged(out, "eval_loss").back(), 0.5);
    EXPECT_EQ(Logged(out, "eval_rewards/accuracies").back(), 1);
    EXPECT_NEAR(
        Logged(out, "eval_rewards/margins").back(),
        Logged(out, "eval_rewards/chosen").back() - Logged(out, "eval_rewards/rejected").back(),
        1e-5);
    EXPECT_THAT(Typing("1\n", "chat --max_new_tokens=2 --model_name_or_path=", out),
                testing::EndsWith("\n"));
    EXPECT_THAT(Lockstep("eval --model_name_or_path=", out, " --validation_file=", RaggedChats()),
                HasSubstr("eval_perplexity"));
  }
}

TEST(Dpo, MatchesTrl) {
  const std::string out = ScratchPath("out");
  const Json expected = Json::ParseFile(Reference("dpo/expected.json"));
  Lockstep("train --task=dpo --model_name_or_path=", Reference("models/llama"),
           " --tokenizer_name=", Reference("dpo"), " --train_file=", Reference("dpo/rows.jsonl"),
           " --shuffle=false --output_dir=", out, " ", expected["flags"].AsString());
  for (const auto& [name, values] : expected["metrics"].AsObject()) {
    const std::vector<double> logged = Logged(out, name);
    ASSERT_EQ(logged.size(), values.AsArray().size()) << name;
    for (size_t step = 0; step < logged.size(); ++step)
      EXPECT_NEAR(logged[step], values.AsArray()[step].AsDouble(), 1e-4) << name << " " << step;
  }
}

TEST(Dpo, AShortStepCountsOnlyItsOwnPairs) {
  const std::string out =
      TrainOnPairs("short", "--max_train_samples=7 --max_steps=2 --learning_rate=0");
  EXPECT_THAT(Logged(out, "loss"), Each(DoubleNear(std::log(2), 1e-6)));
}

TEST(Dpo, ModesAndResumesGiveTheSameBytes) {
  for (const std::string precision : {" ", " --bf16 "}) {
    const auto train = [&](const std::string& name, const std::string& flags) {
      return Outcome(TrainOnPairs(absl::StrCat(name, precision.size()), precision + flags));
    };
    const std::string expected = train("plain", "");
    EXPECT_TRUE(train("eager", "--mode=eager --recompute") == expected);
    // The longer run needs the reference's scores of pairs that the shorter one never saw.
    train("resumed", "--max_steps=2 --save_steps=2");
    const std::string resumed = train("resumed", "--resume_from_checkpoint=latest");
    const std::string weights = "/model.safetensors";
    EXPECT_TRUE(ReadFile(ScratchPath(absl::StrCat("resumed", precision.size(), weights))) ==
                ReadFile(ScratchPath(absl::StrCat("plain", precision.size(), weights))));
    EXPECT_EQ(resumed.substr(resumed.rfind('{')), expected.substr(expected.rfind('{')));
  }
  Lockstep("compile --for=training --task=dpo --per_device_train_batch_size=3",
           " --gradient_accumulation_steps=2", StartingModel(),
           " --output_dir=", ScratchPath("program"));
  EXPECT_TRUE(Outcome(TrainOnPairs("stored", "--program=" + ScratchPath("program"))) ==
              Outcome(ScratchPath("plain1")));
}

TEST(Dpo, AResumeKeepsItsReference) {
  TrainOnPairs("run", "--max_steps=2 --save_steps=2");
  const std::string resume = "--max_steps=2 --resume_from_checkpoint=latest";
  EXPECT_FAILS(TrainOnPairs("run", resume + StartingModel(2)), "the reference");
  EXPECT_FAILS(TrainOnPairs("run", resume + " --beta=0.2"), "--beta was 0.1");
  const std::string notes = NotesOf([&] { TrainOnPairs("run", resume); });
  EXPECT_THAT(notes, HasSubstr("Resuming"));
}

TEST(Dpo, WhatCannotApplyIsRefused) {
  EXPECT_FAILS(Lockstep("eval --task=dpo", StartingModel(), " --validation_file=", RaggedPairs()),
               "--task=dpo is only for training");
  EXPECT_FAILS(TrainOnPairs("out", "--use_peft --lora_dropout=0.1"), "--lora_dropout");
  EXPECT_FAILS(Lockstep("train --beta=0.2", StartingModel(), " --train_file=", RaggedChats(),
                        " --output_dir=", ScratchPath("out")),
               "--beta has no effect");
  EXPECT_FAILS(Lockstep("train --task=causal_lm", StartingModel(), " --train_file=", RaggedPairs(),
                        " --output_dir=", ScratchPath("out")),
               "--task=dpo");
}

}  // namespace
}  // namespace lockstep
