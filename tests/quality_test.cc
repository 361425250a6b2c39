// Knowing whether training worked: the metrics, held-out rows, early stopping and the model card.
#include "io/sha256.h"
#include "tests/support/small_bert.h"
#include "trainer/tasks/scoring/correlations.h"
#include "trainer/tasks/scoring/entities.h"
#include "trainer/tasks/scoring/text_overlap.h"

namespace lockstep::small_bert {
namespace {

namespace metrics = trainer::metrics;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

Json::Array MetricCases(const char* kind) {
  return Json::ParseFile(Reference("metrics.json"))[kind].AsArray();
}

metrics::Values Numbers(const Json& list) {
  metrics::Values values;
  for (const Json& value : list.AsArray()) values.push_back(value.AsDouble());
  return values;
}

std::vector<std::string> Names(const Json& list) {
  std::vector<std::string> names;
  for (const Json& name : list.AsArray()) names.push_back(name.AsString());
  return names;
}

void ExpectMetrics(const Json& actual, const Json& test) {
  for (const auto& [name, value] : test["expected"].AsObject())
    EXPECT_NEAR(actual.Double(name, -1), value.AsDouble(), 1e-9) << name << " " << test.ToString();
}

TEST(Metrics, OfClassesAreScikitLearns) {
  for (const Json& test : MetricCases("classes")) {
    const metrics::Values predicted = Numbers(test["predicted"]);
    const metrics::Values gold = Numbers(test["gold"]);
    Json actual = Json::Object{{"eval_accuracy", metrics::Accuracy(predicted, gold)}};
    metrics::SetClassMetrics(metrics::CountClasses(Names(test["names"]), predicted, gold), actual);
    ExpectMetrics(actual, test);
  }
  for (const Json& test : MetricCases("rankings")) {
    EXPECT_NEAR(metrics::AveragePrecision(Numbers(test["scores"]), Numbers(test["gold"])),
                test["expected"].AsDouble(), 1e-9);
  }
}

TEST(Metrics, OfEntitiesAreSeqevals) {
  for (const Json& test : MetricCases("entities")) {
    const metrics::TagScheme scheme(Names(test["names"]));
    trainer::Tally tally;
    for (size_t i = 0; i < test["gold"].AsArray().size(); ++i) {
      const auto tags = [&](const char* side) {
        const metrics::Values values = Numbers(test[side].AsArray()[i]);
        return std::vector<int64_t>(values.begin(), values.end());
      };
      scheme.AddSentence(tags("predicted"), tags("gold"), tally);
    }
    Json actual;
    scheme.SetMetrics(tally, actual);
    ExpectMetrics(actual, test);
  }
}

TEST(Metrics, OfTextsAreRougeScoresAndSacreBleus) {
  for (const Json& test : MetricCases("overlaps")) {
    trainer::Tally tally;
    for (size_t i = 0; const std::string& generated : Names(test["generated"]))
      metrics::AddOverlap(generated, Names(test["references"])[i++], tally);
    Json actual;
    metrics::SetOverlapMetrics(tally, actual);
    ExpectMetrics(actual, test);
  }
}

// The text says nothing about the class.
std::string Lopsided() {
  std::string rows = "text,label\n";
  for (int i = 0; i < 200; ++i) rows += i % 20 == 0 ? "film,<b>|rare\n" : "film,usual\n";
  return Scratch("rows.csv", rows);
}

constexpr char kHoldsOut[] = "--task=classification --validation_split_percentage=20 ";

TEST(Quality, AModelWithOneAnswerIsShownUp) {
  Json last;
  EXPECT_THAT(Said([&] { last = Train(Lopsided(), kHoldsOut); }),
              AllOf(HasSubstr("usual 152 (95%), <b>|rare 8 (5%)"),
                    HasSubstr("the model gives 'usual' for every row")));
  EXPECT_EQ(last["eval_accuracy"].AsDouble(), 0.95);
  EXPECT_EQ(last["eval_support/<b>|rare"].AsDouble(), 2);
  EXPECT_EQ(last["eval_recall/<b>|rare"].AsDouble(), 0);
  EXPECT_DOUBLE_EQ(last["eval_macro_f1"].AsDouble(), 38.0 / 78);
}

TEST(HeldOutRows, AreNotTrainedOnAndDoNotFollowTheSeed) {
  std::string rows;
  for (int i = 0; i < 41; ++i) {
    const Json::Array ids = {i / 10, i % 10};
    rows += Json(Json::Object{{"input_ids", ids},
                              {"label", i == 0       ? "lone"
                                        : i % 4 == 0 ? "few"
                                                     : "many"}})
                .ToString() +
            "\n";
  }
  const auto tokenized = [&](const std::string& flags) {
    return Lockstep("tokenize --config_name=", Folder(), " --train_file=", Scratch("a.jsonl", rows),
                    " ", kHoldsOut, flags);
  };
  std::set<std::string> seen;
  std::map<int64_t, int> held;
  for (const Json& line : JsonLines(Scratch("lines", tokenized("")))) {
    EXPECT_TRUE(seen.insert(line["input_ids"].ToString()).second);
    if (line.Has("split")) ++held[line["labels"].AsInt()];
  }
  EXPECT_EQ(seen.size(), 41);
  EXPECT_THAT(held, ElementsAre(testing::Pair(0, 2), testing::Pair(2, 6)));
  EXPECT_EQ(tokenized("--seed=1"), tokenized(""));
  EXPECT_FAILS(tokenized("--validation_split_percentage=0.1"), "holds out 0 of the 41 examples");
}

TEST(EarlyStopping, EndsTheRunAtTheSameStepAfterAResume) {
  // What it learns is wrong for the validation rows.
  const std::string rows = Scratch("a.csv", "text,label\ngood,pos\nbad,neg\n");
  const std::string flags =
      "--task=classification --eval_steps=5 --save_steps=5 --early_stopping_patience=2 "
      "--load_best_model_at_end --validation_file=" +
      Scratch("v.csv", "text,label\ngood,neg\nbad,pos\n");
  const std::string out = ScratchPath("out");
  EXPECT_EQ(Train(rows, flags)["step"].AsInt(), 15);
  EXPECT_TRUE(ReadFile(WeightsIn(out)) == ReadFile(WeightsIn(out + "/checkpoint-5")));
  const std::string expected = Outcome(out);
  const std::string best_loss = absl::StrCat(Logged(out, "eval_loss")[0]);
  for (const char* step : {"10", "15"}) {
    Train(rows, absl::StrCat(flags, " --resume_from_checkpoint=", out, "/checkpoint-", step));
    EXPECT_TRUE(Outcome(out) == expected) << step;
    EXPECT_THAT(ReadFile(out + "/README.md"), AllOf(HasSubstr("step 5."), HasSubstr(best_loss)));
  }
  EXPECT_FAILS(Train(rows, flags + " --metric_for_best_model=f1/zz"), "there is no class 'zz'");
  // On the training rows it gains each time, but not by that much.
  EXPECT_EQ(Train(rows, flags + " --early_stopping_threshold=9 --validation_file=" + rows)["step"]
                .AsInt(),
            15);
  EXPECT_GT(Train(rows, flags + " --validation_file=" + rows)["step"].AsInt(), 15);
}

TEST(ModelCard, HasTheCommandTheDataAndTheMetricsAndKeepsAnEdit) {
  const std::string path = ScratchPath("out/README.md");
  Train(Lopsided(), kHoldsOut);
  const std::string card = ReadFile(path);
  EXPECT_THAT(card, AllOf(HasSubstr("--validation_split_percentage=20"),
                          HasSubstr(Sha256::Of(File(Lopsided()))), HasSubstr("eval_macro_f1"),
                          HasSubstr(R"(\<b\>\|rare)"), Not(HasSubstr("<b>"))));
  EXPECT_THAT(ReadFile(ScratchPath("out/curves.svg")),
              AllOf(HasSubstr(">eval_loss<"), HasSubstr(">eval_f1<"), Not(HasSubstr("nan"))));
  Train(Lopsided(), "--task=classification --max_steps=1");
  EXPECT_THAT(ReadFile(path), HasSubstr("None were measured"));
  WriteFile(path, "Mine\n" + card);
  EXPECT_THAT(Said([&] { Train(Lopsided(), "--task=classification --max_steps=1"); }),
              HasSubstr("README.md is edited"));
  EXPECT_EQ(ReadFile(path), "Mine\n" + card);
}

}  // namespace
}  // namespace lockstep::small_bert
