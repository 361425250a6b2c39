// What later commands take from a saved model, and what they say when it does not fit the data.
#include "serving/program.h"
#include "tests/support/run.h"

namespace lockstep {
namespace {

using testing::HasSubstr;

constexpr char kSample[] = "tests/testdata/saved_flags_v1/config.json";
constexpr char kUsesSaved[] = "As the model was trained";

template <typename... Parts>
std::string NotesOf(const Parts&... parts) {
  testing::internal::CaptureStderr();
  const std::string failure = FailureOf([&] { Lockstep(parts...); });
  std::string notes = testing::internal::GetCapturedStderr();
  EXPECT_EQ(failure, "(no error)");
  return notes;
}

std::string Vocabulary() {
  Scratch("words/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\nfilm\n##s\n");
  return " --tokenizer_name=" + ScratchPath("words");
}

std::string Bert() {
  return " --config_name=" + Scratch("bert.json", R"({"model_type": "bert", "vocab_size": 9,
      "architectures": ["BertForMaskedLM"], "hidden_size": 16, "num_attention_heads": 2,
      "num_hidden_layers": 1, "intermediate_size": 16, "initializer_range": 0.2})") +
         Vocabulary();
}

std::string T5() { return absl::StrCat(" --config_name=", kSample, " --tokenizer_name=bytes"); }

std::string Into(const std::string& folder) {
  return " --overwrite_output_dir --output_dir=" + ScratchPath(folder) + " ";
}

// A copy of the model that Train saved, with `changes` in its config.json.
std::string Changed(const Json::Object& changes) {
  RemoveAll(ScratchPath("out/runs"));
  return " --model_name_or_path=" + ChangedModel(ScratchPath("out"), changes);
}

// Returns the flag that names the saved model.
template <typename... Parts>
std::string Train(const Parts&... parts) {
  Lockstep("train --max_steps=1", Into("out"), parts...);
  return " --model_name_or_path=" + ScratchPath("out") + " ";
}

Json SavedIn(const std::string& folder) {
  return Json::ParseFile(ScratchPath(folder + "/config.json"))["lockstep"];
}

std::string Compiled(const std::string& model) {
  Lockstep("compile --for=inference", model, Into("program"));
  return " --program=" + ScratchPath("program") + " ";
}

TEST(SavedFlags, AreTheDefaultsOfEveryCommand) {
  const std::string rows = Scratch("a.csv", "q,a\nup,1\na long one,22 and more\n");
  const std::string flags =
      " --text_column=q --source_prefix=say: --max_seq_length=8 --max_target_length=6 ";
  const std::string model = Train(T5(), flags, "--target_column=a --train_file=", rows,
                                  " --max_steps=30 --learning_rate=0.01 --save_steps=30");
  EXPECT_EQ(SavedIn("out"), Json::ParseFile(kSample)["lockstep"]);
  EXPECT_EQ(SavedIn("out/checkpoint-30"), SavedIn("out"));
  const std::string eval = "eval --validation_file=" + rows;
  const std::string expected = Lockstep(eval, model, flags, "--target_column=a");
  const std::string answer = Lockstep("generate --prompt=up --source_prefix=say:", model);
  ASSERT_NE(Lockstep("generate --prompt=up --source_prefix=", model), answer);
  for (const std::string& source : {model, Compiled(model)}) {
    EXPECT_EQ(Lockstep(eval, source), expected);
    EXPECT_NE(Lockstep(eval, source, "--max_seq_length=512"), expected);
    EXPECT_NE(Lockstep(eval, source, "--source_prefix="), expected);
    EXPECT_EQ(Lockstep("predict --test_file=", rows, source),
              Lockstep("predict --test_file=", rows, source, flags));
    EXPECT_EQ(Lockstep("generate --prompt=up", source), answer);
  }
  EXPECT_EQ(OrThrow(Program::Load(ScratchPath("program"))).Generate("up") + "\n", answer);
  EXPECT_THAT(NotesOf(eval, model, "--max_seq_length=9"),
              HasSubstr(": --text_column=q --target_column=a --source_prefix=say: "
                        "--max_target_length=6\n"));
  EXPECT_THAT(NotesOf(eval, model, flags, "--target_column=a"), Not(HasSubstr(kUsesSaved)));
  Lockstep("train --max_steps=1 --train_file=", rows, model, Into("more"));
  EXPECT_EQ(SavedIn("more"), SavedIn("out"));
  // Other files may have the usual columns, or ids that no prefix can go before.
  EXPECT_EQ(Lockstep("eval", model, "--validation_file=",
                     Scratch("b.csv", "text,target\nup,1\na long one,22 and more\n")),
            expected);
  EXPECT_THAT(NotesOf("eval", model, "--validation_file=",
                      Scratch("c.jsonl", R"({"input_ids": [5], "labels": [6]})")),
              Not(HasSubstr("source_prefix")));
}

TEST(SavedFlags, APairModelTakesPairs) {
  const std::string pairs = Scratch("a.csv", "one,two,y\ngood,film,a\nbad,films,b\n");
  const std::string columns = "--text_column=one --text_pair_column=two ";
  const std::string model =
      Train(Bert(), " --task=classification --label_column=y ", columns, "--train_file=", pairs);
  const std::string singles = Scratch("b.csv", "text,label\ngood,a\nbad,b\n");
  for (const std::string& source : {model, Compiled(model)}) {
    EXPECT_EQ(Lockstep("predict --test_file=", pairs, source),
              Lockstep("predict --test_file=", pairs, source, columns));
    EXPECT_FAILS(Lockstep("predict --test_file=", singles, source), "trained on pairs");
    EXPECT_THAT(Lockstep("eval --text_pair_column= --validation_file=", singles, source),
                HasSubstr("eval_accuracy"));
  }
  EXPECT_FAILS(OrThrow(Program::Load(ScratchPath("program"))).Classify({{"good"}}),
               "trained on pairs");
  Lockstep("train --max_steps=1 --train_file=", singles, model, Into("more"));
  EXPECT_EQ(SavedIn("more").ToString(), R"({"format_version": 1, "task": "classification"})");
  EXPECT_FAILS(Lockstep("train --task=masked_lm --train_file=", pairs, model, Into("more")),
               "'text'");
}

TEST(SavedFlags, T5KeepsTheGlueTaskThatItsPromptsAreFor) {
  const std::string rows =
      Scratch("a.tsv", "sentence1\tsentence2\tlabel\na\tb\tentailment\nc\td\tnot_entailment\n");
  const std::string model = Train(T5(), " --task_name=rte --train_file=", rows);
  EXPECT_EQ(Lockstep("eval --validation_file=", rows, model),
            Lockstep("eval --task_name=rte --validation_file=", rows, model));
  EXPECT_THAT(NotesOf("eval --task_name= --validation_file=",
                      Scratch("b.csv", "text,target\na,b\n"), model),
              Not(HasSubstr(kUsesSaved)));
}

TEST(SavedFlags, ABadRecordIsRefusedByName) {
  Train(T5(), " --train_file=", Scratch("a.csv", "text,target\na,b\n"));
  const auto generate = [](const std::string& key, const Json& value) {
    Json record = SavedIn("out");
    record.Set(key, value);
    Lockstep("generate --prompt=a", Changed({{"lockstep", record}}));
  };
  EXPECT_FAILS(generate("format_version", 2), "use a newer Lockstep");
  EXPECT_FAILS(generate("output_dir", "x"), "config.json: \"output_dir\" is not a flag that");
  EXPECT_FAILS(generate("max_seq_length", "long"), "config.json: --max_seq_length=long");
}

TEST(Tasks, LabelsThatALanguageModelIgnoresAreReported) {
  const std::string train =
      absl::StrCat("train --max_steps=1", Bert(), Into("out"), "--train_file=");
  const std::string labelled = Scratch("a.csv", "text,label\ngood film,1\nbad film,0\n");
  EXPECT_THAT(NotesOf(train, labelled),
              AllOf(HasSubstr("'label' are unused"), HasSubstr("--task=classification")));
  EXPECT_THAT(NotesOf(train, labelled, " --task=masked_lm"), Not(HasSubstr("unused")));
  EXPECT_THAT(NotesOf(train, Scratch("b.csv", "text\ngood film\n")), Not(HasSubstr("unused")));
}

TEST(Tasks, ATaggersHeadIsNotTakenForAClassifiers) {
  Train(Bert(), " --task=classification --train_file=",
        Scratch("a.csv", "text,label\ngood,B-PER\nbad,O\n"));
  const std::string tagger =
      Changed({{"architectures", Json::Array{"BertForTokenClassification"}}});
  const std::string rows = Scratch("b.csv", "text,label\ngood,0\nbad,1\n");
  EXPECT_THAT(Lockstep("predict --test_file=", rows, tagger), HasSubstr("entities"));
  EXPECT_FAILS(Lockstep("predict --task=classification --test_file=", rows, tagger),
               "head is for another task");
  EXPECT_THAT(NotesOf("train --max_steps=1 --task=classification --train_file=", rows, tagger,
                      Into("more")),
              HasSubstr("head is for another task"));
  EXPECT_THAT(ReadFile(ScratchPath("more/config.json")), Not(HasSubstr("B-PER")));
}

TEST(UnknownTokens, ALargeShareIsReportedForEachTaskAndFromTheCache) {
  const std::string train = absl::StrCat("train --max_steps=1", Into("out"));
  const std::string rows = Scratch("a.csv", "text,label\ngood 再见,1\n谢,0\n");
  for (const char* task : {"classification", "classification", "regression", "masked_lm"}) {
    EXPECT_THAT(
        NotesOf(train, Bert(), " --task=", task, " --train_file=", rows),
        HasSubstr("75% of the tokens of " + rows + " (3 of 4) are the unknown token [UNK]"));
  }
  std::string mostly_known = "text\n谢";
  for (int i = 0; i < 60; ++i) mostly_known += " good";
  EXPECT_THAT(NotesOf(train, Bert(), " --train_file=", Scratch("b.csv", mostly_known)),
              Not(HasSubstr("unknown")));
  EXPECT_THAT(NotesOf(train, T5(), Vocabulary(),
                      " --train_file=", Scratch("c.csv", "text,target\ngood,bad 谢\n")),
              HasSubstr("50% of the target tokens"));
  EXPECT_THAT(NotesOf("generate --prompt=谢 --model_name_or_path=", ScratchPath("out")),
              HasSubstr("100% of the tokens of the prompt"));
}

TEST(ExactMatch, ComparesText) {
  // No marker goes around a text, so the model's own end token, which is 0, closes each target.
  Scratch("words/tokenizer.json", R"({"normalizer": {"type": "Lowercase"},
      "pre_tokenizer": {"type": "WhitespaceSplit"},
      "added_tokens": [{"id": 1, "content": "<unk>", "special": true}], "decoder": {"type": "Fuse"},
      "model": {"type": "BPE", "unk_token": "<unk>", "merges": [],
                "vocab": {"</s>": 0, "<unk>": 1, "a": 2, "b": 3, "ab": 4}}})");
  const std::string config = ChangedModel("tests/testdata/saved_flags_v1", {{"eos_token_id", 0}});
  const std::string model =
      Train(" --config_name=", config, " --tokenizer_name=", ScratchPath("words"),
            " --max_steps=100 --learning_rate=0.01 --train_file=",
            Scratch("a.csv", "text,target\na,ab\nb,谢\n"));
  const auto match = [&](const std::string& file, const std::string& rows, const char* flags = "") {
    return Json::Parse(Lockstep("eval --predict_with_generate --validation_file=",
                                Scratch(file, rows), model, flags))["eval_exact_match"]
        .AsDouble();
  };
  EXPECT_EQ(match("b.csv", "text,target\na,ab\n"), 1);
  EXPECT_EQ(match("b.csv", "text,target\na,a b\n"), 1);
  EXPECT_EQ(match("b.csv", "text,target\nb,见\n"), 0);  // The same unknown token.
  EXPECT_EQ(match("b.csv", "text,target\na,AB\n"), 0);  // The same tokens.
  EXPECT_EQ(match("b.csv", "text,target\na,abab\n", "--max_target_length=3"), 0);
  EXPECT_EQ(match("b.jsonl", R"({"input_ids": [2], "labels": [4, 0]})"), 1);  // Other tokens.
}

TEST(Plan, NeedsNoWeightsFromTheHub) {
  const std::string model = Train(T5(), " --train_file=", Scratch("a.csv", "text,target\na,b\n"));
  Scratch("hub/models--org--model/refs/main", "c1");
  Scratch("hub/models--org--model/snapshots/c1/config.json",
          ReadFile(ScratchPath("out/config.json")));
  setenv("HF_HUB_CACHE", ScratchPath("hub").c_str(), 1);
  const auto memory = [](const std::string& source) {
    Json kinds = Json::Parse(Lockstep("plan --json", source))["ranks"].AsArray()[0]["memory_bytes"];
    kinds.Erase("process");  // It follows this process's own size.
    return kinds.ToString();
  };
  EXPECT_EQ(memory(" --model_name_or_path=org/model"), memory(model));
  EXPECT_FAILS(Lockstep("compile --for=training --model_name_or_path=org/model", Into("program")),
               "has no model.safetensors");
}

}  // namespace
}  // namespace lockstep
