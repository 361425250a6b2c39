// No command replaces or removes one of its inputs, or a file that Lockstep did not write.
#include <sys/stat.h>

#include <map>

#include "absl/strings/str_replace.h"
#include "io/manifest.h"
#include "tests/support/run.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

constexpr char kNotOwn[] = " would be replaced, and Lockstep did not write it";
constexpr char kUnknown[] = "does not know it as unedited predictions; remove it";
constexpr char kIsInput[] = ", which this run starts from";
constexpr char kSample[] = "train --flagfile=tests/testdata/checkpoint_v1/flags --output_dir=@out ";

// Trains a tiny classifier into @out.
constexpr char kTrain[] =
    "train --task=classification --train_file=@rows.csv --max_steps=3 --save_steps=1 --threads=1 "
    "--output_dir=@out ";
constexpr char kFresh[] = "--config_name=@tiny.json --tokenizer_name=bytes ";
constexpr char kPredict[] = "predict --model_name_or_path=@out --test_file=@rows.csv ";

class SafeFiles : public testing::Test {
 protected:
  SafeFiles() {
    Put("rows.csv", "text,label\ngood,yes\nbad,no\n");
    Put("tiny.json", R"({"model_type": "bert", "vocab_size": 256, "hidden_size": 4,
        "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4,
        "max_position_embeddings": 16})");
  }

  static std::string At(const std::string& name) { return ScratchPath("user/" + name); }
  static void Put(const std::string& name, std::string_view text) { Scratch("user/" + name, text); }

  // An @ stands for the user's folder.
  template <typename... Parts>
  static std::string Do(const Parts&... parts) {
    return Lockstep(absl::StrReplaceAll(absl::StrCat(parts...), {{"@", At("")}}));
  }

  static std::map<std::string, std::string> Everything() {
    std::map<std::string, std::string> all;
    for (const auto& entry : fs::recursive_directory_iterator(At(""))) {
      all[entry.path()] = entry.is_symlink()        ? fs::read_symlink(entry).string()
                          : entry.is_regular_file() ? ReadFile(entry.path())
                                                    : "";
    }
    return all;
  }

  template <typename... Parts>
  static void ExpectRefused(const std::string& message, const Parts&... parts) {
    SCOPED_TRACE(absl::StrCat(parts...));
    const auto before = Everything();
    EXPECT_FAILS(Do(parts...), message);
    EXPECT_TRUE(Everything() == before);
  }

  // Copies the contents, since a test's data are links.
  static void PutSample(const std::string& name) {
    const std::string sample = "tests/testdata/" + name;
    RemoveAll(At("out"));
    for (const auto& entry : fs::recursive_directory_iterator(sample)) {
      if (entry.is_regular_file())
        Put("out" + entry.path().string().substr(sample.size()), ReadFile(entry.path()));
    }
  }
};

TEST_F(SafeFiles, TrainingTouchesNoFileOfTheUsers) {
  for (const std::string name :
       {"config.json", "metrics.jsonl", "vocab.txt", "tokenizer.json", "added_tokens.json",
        "generation_config.json", "model.safetensors", "model.safetensors.index.json",
        "saved_files.json", "runs", "checkpoint-2", "checkpoint-9/trainer_state.json",
        "checkpoint-9/model.safetensors", "checkpoint-9/checkpoint.json"}) {
    RemoveAll(At("out"));
    Put("out/" + name, "{\"step\": 1, \"mine\": true}\n");
    for (const char* flags : {"", "--overwrite_output_dir"})
      ExpectRefused(name + " would be replaced", kTrain, kFresh, flags);
  }
  RemoveAll(At("out"));
  fs::rename(ChangedModel(Reference("models/gpt2"), {}), At("out"));
  ExpectRefused(kNotOwn, kTrain, kFresh, "--overwrite_output_dir");
}

TEST_F(SafeFiles, OtherFilesMayShareTheFoldersOfARun) {
  for (const char* name : {"notes.txt", "runs/events.out.tfevents.1.host", "checkpoint-best/a",
                           "checkpoint-notes.incomplete", "model.safetensors.incomplete",
                           "train.txt", "a.tokens", "offload-XXXXXX"})
    Put(absl::StrCat("out/", name), "mine");
  const auto before = Everything();
  for (int run = 0; run < 2; ++run) {
    Do(kTrain, kFresh, "--overwrite_output_dir --save_total_limit=1 --cache_dir=@out ",
       "--optimize_offload --offload_dir=@out --dump_passes=@out --trace_file=@out/trace.json");
  }
  EXPECT_THAT(Everything(), testing::IsSupersetOf(before));
}

TEST_F(SafeFiles, WhatTheUserChangedOrAddedInAnEarlierRunStays) {
  Do(kTrain, kFresh);
  for (const auto& [name, message] :
       {std::pair{"out/config.json", "has changed since"}, {"out/metrics.jsonl", kNotOwn}}) {
    const std::string own = ReadFile(At(name));
    Put(name, own + "mine\n");
    for (const char* flags : {"--overwrite_output_dir", "--resume_from_checkpoint=latest"})
      ExpectRefused(message, kTrain, kFresh, flags);
    fs::remove(At(name));
    Put("kept", own);
    fs::create_symlink(At("kept"), At(name));
    ExpectRefused("is a link", kTrain, kFresh, "--overwrite_output_dir");
    Put(name, own);
  }
  Put("out/checkpoint-2/notes.txt", "mine");
  for (const char* flags : {"--overwrite_output_dir", "--resume_from_checkpoint=@out/checkpoint-1"})
    ExpectRefused("checkpoint-2/notes.txt", kTrain, kFresh, flags);
  ExpectRefused("is a checkpoint", kTrain, kFresh,
                "--overwrite_output_dir --output_dir=@out/checkpoint-1");
}

TEST_F(SafeFiles, AChangedCheckpointIsSetAside) {
  const std::string flags = absl::StrCat(kTrain, kFresh, "--lr_scheduler_type=constant ");
  Do(flags);
  for (const auto& [name, kept, more] :
       {std::tuple{"3/config.json", "3/config.json", "--resume_from_checkpoint=latest"},
        {"3/checkpoint.json", "3.2/checkpoint.json", "--resume_from_checkpoint=latest"},
        {"2/model.safetensors", "2/model.safetensors", "--overwrite_output_dir"},
        {"1/config.json", "1/config.json",
         "--resume_from_checkpoint=latest --max_steps=4 --save_total_limit=1"}}) {
    Put(absl::StrCat("out/checkpoint-", name), "mine");
    testing::internal::CaptureStderr();
    Do(flags, more);
    EXPECT_THAT(testing::internal::GetCapturedStderr(),
                HasSubstr("is kept as " + At("out/changed-checkpoint-")));
    EXPECT_EQ(ReadFile(At(absl::StrCat("out/changed-checkpoint-", kept))), "mine");
  }
  EXPECT_THAT(ListFolder(At("out")), Contains(HasSubstr("checkpoint-")).Times(5));
}

TEST_F(SafeFiles, TheLimitSparesCheckpointsThatAreInputsOrHoldTheUsersFiles) {
  const std::string flags = absl::StrCat(kTrain, "--lr_scheduler_type=constant ");
  Do(flags, kFresh, "--max_steps=4");
  Put("out/checkpoint-1/notes.txt", "mine");
  Do(flags, "--max_steps=6 --save_total_limit=1 --model_name_or_path=@out/checkpoint-2 ",
     "--resume_from_checkpoint=@out/checkpoint-4");
  for (int step = 1; step <= 6; ++step)
    EXPECT_EQ(IsFile(At(absl::StrCat("out/checkpoint-", step, "/checkpoint.json"))),
              step != 3 && step != 5);
}

TEST_F(SafeFiles, AModelIsNotTrainedOverItselfUnderAnyName) {
  Do(kTrain, kFresh);
  fs::create_directory_symlink(At("out"), At("link"));
  MakeFolders(At("hard"));
  for (const char* name : {"config.json", "model.safetensors"})
    fs::create_hard_link(JoinPath(At("out"), name), JoinPath(At("hard"), name));
  for (const char* source :
       {"--model_name_or_path=@out", "--model_name_or_path=@link", "--model_name_or_path=@hard",
        "--model_name_or_path=@hard/../out/.", "--model_name_or_path=@link/checkpoint-1",
        "--config_name=@out/config.json",
        "--config_name=@tiny.json --tokenizer_name=@out/tokenizer.json",
        "--config_name=@tiny.json --validation_file=@out/*.jsonl"})
    ExpectRefused(kIsInput, kTrain, "--overwrite_output_dir ", source);
  Do(kTrain, "--model_name_or_path=@out --resume_from_checkpoint=latest");
}

TEST_F(SafeFiles, ATokenizerInTheOutputFolderIsLeftAsItIs) {
  const std::string vocabulary = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\n";
  Put("out/vocab.txt", vocabulary);
  for (int run = 0; run < 2; ++run)
    Do(kTrain, "--config_name=@tiny.json --tokenizer_name=@out --overwrite_output_dir");
  EXPECT_THAT(Do(kPredict), HasSubstr("label"));
  EXPECT_EQ(ReadFile(At("out/vocab.txt")), vocabulary);
  ExpectRefused(absl::StrCat("vocab.txt", kNotOwn), kTrain, kFresh, "--overwrite_output_dir");
}

TEST_F(SafeFiles, NoOutputFileReplacesAnInputOrAnothersFile) {
  Do(kTrain, kFresh);
  Put("flags", "--threads=1\n");
  Put("notes.jsonl", "{\"text\": \"mine\"}\n");
  Put("labelled.csv", "row,id,text,score\n1,7,mine,0.5\n");
  fs::create_symlink(At("rows.csv"), At("soft.csv"));
  fs::create_hard_link(At("rows.csv"), At("hard.csv"));
  fs::create_symlink(At("absent"), At("broken"));
  ASSERT_EQ(mkfifo(At("pipe").c_str(), 0600), 0);
  const std::pair<const char*, const char*> cases[] = {{"rows.csv", kIsInput},
                                                       {"soft.csv", kIsInput},
                                                       {"hard.csv", kIsInput},
                                                       {"new/../rows.csv", kIsInput},
                                                       {"out/model.safetensors", kIsInput},
                                                       {"out/added_tokens.json", kIsInput},
                                                       {"flags", kNotOwn},
                                                       {"notes.jsonl", kNotOwn},
                                                       {"new/../notes.jsonl", kNotOwn},
                                                       {"labelled.csv", kNotOwn},
                                                       {"out/metrics.jsonl", kNotOwn},
                                                       {"broken", "is a link"},
                                                       {"pipe", "must be a regular file"},
                                                       {"out", "is a folder"}};
  for (const auto& [name, message] : cases) {
    ExpectRefused(message, kPredict, "--flagfile=@flags --trace_file=@", name);
    ExpectRefused(message == std::string_view(kNotOwn) ? kUnknown : message, kPredict,
                  "--flagfile=@flags --output_file=@", name);
  }
  ExpectRefused(kIsInput,
                "eval --model_name_or_path=@out --validation_file=@r*.csv --trace_file=@rows.csv");
  ExpectRefused(kIsInput,
                "generate --prompt=a --model_name_or_path=@out --trace_file=@out/config.json");
  ExpectRefused("give each its own", kPredict, "--output_file=@both --trace_file=@./both");
  for (const char* name : {"", "/model.safetensors", "/metrics.jsonl", "/checkpoint-1/trace.json"})
    ExpectRefused("the run itself writes", kTrain, kFresh, "--output_dir=@new --trace_file=@new",
                  name);
}

TEST_F(SafeFiles, ACommandMayBeRepeatedUntilItsOutputIsEdited) {
  Do(kTrain, kFresh);
  Put("trace", "");
  for (const std::string name : {"answers.jsonl", "answers.csv"}) {
    const std::string command = absl::StrCat(kPredict, "--trace_file=@trace --output_file=@", name);
    Put(name, "");
    Do(command);
    Do(command);
    ExpectRefused(kIsInput, command, " --test_file=@*.", name.substr(8));
    const std::string own = ReadFile(At(name));
    Put("moved/" + name, own);
    Do(command, " --output_file=@moved/", name);
    for (const std::string& place : {name, "moved/" + name, "renamed/" + name}) {
      Put(place, absl::StrReplaceAll(own, {{"yes", "maybe"}, {"no", "maybe"}}));
      ExpectRefused(kUnknown, command, " --output_file=@", place);
      ExpectRefused(kUnknown, command, " --output_file=@", place, " --cache_dir=@other");
    }
  }
  for (int run = 0; run < 2; ++run) {
    Do("predict --prompt=a --max_new_tokens=1 --output_file=@texts.tsv --model_name_or_path=",
       Reference("models/gpt2"), " --tokenizer_name=", Reference("letters.json"));
  }
}

TEST_F(SafeFiles, TheFirstReleasesPredictionsAreReplacedIfTheyFollowFromTheirLogits) {
  Do(kTrain, kFresh);
  const std::string first = "{\"label\": \"first\", \"logits\": [0.5, 1.5]}\n";
  for (const std::string& own :
       {first + first, std::string(R"({"label": 0.5, "logits": [0.5]})")}) {
    Put("first.jsonl", own);
    Do(kPredict, "--output_file=@first.jsonl");
    EXPECT_THAT(ReadFile(At("first.jsonl")), HasSubstr("good"));
  }
  for (const char* line :
       {R"({"label": "other", "logits": [0, 1]})", R"({"label": "first", "logits": [1, 0]})",
        R"({"label": 2, "logits": [0.5]})", R"({"text": "generated"})"}) {
    Put("first.jsonl", first + line);
    ExpectRefused(kUnknown, kPredict, "--output_file=@first.jsonl");
  }
}

TEST_F(SafeFiles, PassDumpsReplaceOnlyPassDumps) {
  for (const char* command : {"train --output_dir=@out --overwrite_output_dir --max_steps=1",
                              "compile --for=training --output_dir=@job --overwrite_output_dir"}) {
    const std::string line = absl::StrCat(
        command, " --task=classification --train_file=@rows.csv --dump_passes=@passes ", kFresh);
    RemoveAll(At("passes"));
    Do(line);
    Do(line);
    for (const std::string& name : ListFolder(At("passes"))) {
      Put("passes/" + name, "mine");
      ExpectRefused(name + kNotOwn, line);
      fs::remove(At("passes/" + name));
    }
  }
  Put("passes/train.1.dead_code.txt", "mine");
  ExpectRefused(kNotOwn, "plan --dump_passes=@passes ", kFresh);
}

TEST_F(SafeFiles, CompilingReplacesOnlyAProgram) {
  Do(kTrain, kFresh);
  const std::string compile =
      "compile --overwrite_output_dir --model_name_or_path=@out --output_dir=@job --for=";
  Put("job/program.json", R"({"files": {"notes.txt": ""}})");
  Put("job/notes.txt", "mine");
  ExpectRefused("program.json would be replaced", compile, "training");
  RemoveAll(At("job"));
  Do(compile, "training");
  ExpectRefused(kIsInput, compile, "inference --model_name_or_path=@job");
  for (const std::string name : {"vocab.txt", "forward-0.pb", "config.json"}) {
    Put("job/" + name, "mine");
    ExpectRefused(name + " would be replaced", compile, "inference");
    fs::remove(At("job/" + name));
  }
  Put("job/notes.txt", "mine");
  Do(compile, "inference");
  EXPECT_THAT(ListFolder(At("job")), AllOf(Contains("notes.txt"), Not(Contains("train-0.pb"))));
}

// The first is from before there was a record of the saved files.
TEST_F(SafeFiles, FoldersOfEarlierReleasesAreStillLockstepsOwn) {
  for (const char* sample : {"output_v0", "output_v1"}) {
    PutSample(sample);
    ExpectRefused("already holds a model", kSample);
    Put("out/tokenizer.model", "mine");
    ExpectRefused(absl::StrCat("tokenizer.model", kNotOwn), kSample, "--overwrite_output_dir");
    PutSample(sample);
    Do(kSample, "--overwrite_output_dir");
    EXPECT_FALSE(IsFile(At("out/vocab.txt")));
  }
  for (const bool was_killed : {false, true}) {
    PutSample("output_v0");
    if (was_killed) fs::remove(At("out/model.safetensors"));
    Do(kSample, "--resume_from_checkpoint=latest --tokenizer_name=@out/checkpoint-4");
    EXPECT_EQ(Logged(At("out"), "loss").size(), 5);
    EXPECT_TRUE(ReadManifest(At("out"), "saved_files.json", 1)["files"].Has("model.safetensors"));
  }
}

}  // namespace
}  // namespace lockstep
