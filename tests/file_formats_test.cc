// Parquet and compressed files, as tests/reference/file_references.py has pandas and others save
// them.
#include "data/files/data_file.h"
#include "tests/support/small_bert.h"

namespace lockstep::small_bert {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string Sample(const std::string& name) { return Reference("files/" + name); }

std::string TrainedOn(const std::string& file, const std::string& flags = "--task=classification") {
  Train(file, "--max_steps=2 --logging_steps=1 " + flags);
  return Outcome(ScratchPath("out")) + ReadFile(ScratchPath("out/config.json"));
}

TEST(Formats, AllTrainToTheSameBytes) {
  for (const char* task : {"--task=classification", "--task=regression --label_column=score"}) {
    const std::string expected = TrainedOn(Sample("rows.csv"), task);
    for (const char* name : {"rows.csv.gz", "rows.jsonl", "rows.jsonl.zst", "rows.json.gz",
                             "rows.parquet", "groups.parquet", "hub.parquet"})
      EXPECT_TRUE(TrainedOn(Sample(name), task) == expected) << name << " " << task;
  }
}

TEST(Formats, AFileOfSeveralGzipMembersIsReadToItsEnd) {
  const std::string text = "good film . bad films\n";
  Shell("sh -c 'gzip -c ", Scratch("a.txt", text), " ", ScratchPath("a.txt"), " > ",
        ScratchPath("a.txt.gz"), "'");
  EXPECT_TRUE(TrainedOn(ScratchPath("a.txt.gz"), "--task=masked_lm --mlm_probability=0.9") ==
              TrainedOn(Scratch("b.txt", text + text), "--task=masked_lm --mlm_probability=0.9"));
}

TEST(Formats, ACutFileIsNeverTakenForAShorterOne) {
  for (const std::string name : {"rows.csv.gz", "rows.jsonl.zst", "rows.parquet"}) {
    const std::string whole = ReadFile(Sample(name));
    for (const size_t size : {size_t{5}, whole.size() / 2, whole.size() - 1}) {
      EXPECT_THAT(FailureOf([&] { TrainedOn(Scratch(name, whole.substr(0, size))); }),
                  AllOf(HasSubstr(name), HasSubstr("truncated")));
    }
    EXPECT_FAILS(TrainedOn(Scratch(name, "text,label\ngood,pos\nbad,neg\n")), "it is damaged");
  }
  std::string flipped = ReadFile(Sample("rows.csv.gz"));
  flipped[flipped.size() - 6] ^= 1;
  EXPECT_FAILS(TrainedOn(Scratch("a.csv.gz", flipped)), "it is damaged");
  EXPECT_FALSE(IsFolder(ScratchPath("out")));
}

TEST(Formats, AFileThatExpandsPastTheLimitsIsRefused) {
  for (const char* name : {"bomb.parquet", "bomb.jsonl.zst"}) {
    int rows = 0;
    EXPECT_FAILS(DataFile(Sample(name)).ReadRows({{"text"}}, [&](const Row&) { ++rows; }),
                 "it expands to more than 32 MiB");
    EXPECT_LE(rows, 32);
  }
}

TEST(Formats, AFlagThatParquetHasNoUseForIsRefused) {
  EXPECT_FAILS(TrainedOn(Sample("rows.parquet"), "--encoding=cp1252"),
               "--encoding has no effect on Parquet");
  EXPECT_FAILS(TrainedOn(Sample("rows.parquet"), "--task=classification --label_column=kind"),
               "its columns are: text, label, score");
}

TEST(Columns, AreFoundUnderTheirUsualNamesWithANote) {
  const std::string rows = "good,film,pos\nbad,film,neg\n";
  const std::string named = Scratch("a.csv", "a,b,c\n" + rows);
  TrainedOn(named, "--task=classification --text_column=a --text_pair_column=b --label_column=c");
  const std::string expected = Outcome(ScratchPath("out"));
  const std::string usual = Scratch("b.csv", "premise,hypothesis,labels\n" + rows);
  EXPECT_THAT(
      Said([&] { TrainedOn(usual, ""); }),
      AllOf(
          HasSubstr("--task=classification"),
          HasSubstr("--text_column=premise --text_pair_column=hypothesis --label_column=labels")));
  EXPECT_TRUE(Outcome(ScratchPath("out")) == expected);
  EXPECT_EQ(Predict(usual).size(), 2);
  EXPECT_FAILS(TrainedOn(named), "a, b, c");

  // A model of single texts is not given pairs.
  TrainedOn(Sample("rows.csv"));
  EXPECT_FAILS(Predict(usual), "premise, hypothesis");
}

}  // namespace
}  // namespace lockstep::small_bert
