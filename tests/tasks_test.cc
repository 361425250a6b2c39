// The tasks, on files as users have them.
#include "ops/ops.h"
#include "tests/support/run.h"
#include "trainer/setup/setup.h"
#include "trainer/tasks/scoring/correlations.h"

namespace lockstep {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using Strings = std::vector<std::string>;

// A folder with a small BERT's configuration and only a vocab.txt.
std::string Bert(const std::string& extra = "") {
  Scratch("bert/vocab.txt",
          "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\nfine\nfilm\n##s\n.\n北\n京\n大\n学\n");
  Scratch(
      "bert/config.json",
      R"({"model_type": "bert", "vocab_size": 15, "hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1,
      "intermediate_size": 16, "max_position_embeddings": 128, "initializer_range": 0.2)" +
          extra + "}");
  return ScratchPath("bert");
}

std::string T5() {
  return Scratch(
             "t5.json",
             R"({"model_type": "t5", "vocab_size": 256, "d_model": 32, "d_kv": 8, "num_heads": 2, "num_layers": 1, "d_ff": 32, "dropout_rate": 0})") +
         " --tokenizer_name=bytes";
}

// Returns the last evaluation.
Json Train(const std::string& config, const std::string& flags) {
  Lockstep("train --config_name=", config, " --output_dir=", ScratchPath("out"),
           " --overwrite_output_dir --max_steps=100 --learning_rate=0.01 ", flags);
  return JsonLines(ScratchPath("out/metrics.jsonl")).back();
}

Json::Array Predict(const std::string& flags) {
  Lockstep("predict --model_name_or_path=", ScratchPath("out"),
           " --output_file=", ScratchPath("new/lines.jsonl"), " ", flags);
  return JsonLines(ScratchPath("new/lines.jsonl"));
}

Strings Each(const Json::Array& lines, std::string_view key) {
  Strings values;
  for (const Json& line : lines) values.push_back(line.String(key, "(null)"));
  return values;
}

TEST(Classification, LearnsTextLabelsAndPredictsThemByName) {
  const std::string rows =
      Scratch("a.csv", "text,label\ngood film,pos\nbad film,neg\nfine,meh\nfilms . good,pos\n");
  EXPECT_EQ(Train(Bert(), "--task=classification --eval_strategy=no --train_file=" + rows +
                              " --validation_file=" + rows)["eval_accuracy"]
                .AsDouble(),
            1);
  EXPECT_EQ(Json::ParseFile(ScratchPath("out/config.json"))["label2id"].ToString(),
            R"({"meh": 0, "neg": 1, "pos": 2})");
  const std::string test = "--test_file=" + Scratch("t.txt", "bad film\nfine\ngood film\n");
  const Json::Array lines = Predict(test + " --per_device_eval_batch_size=2");
  EXPECT_THAT(Each(lines, "label"), ElementsAre("neg", "meh", "pos"));
  EXPECT_EQ(lines[0]["logits"].AsArray().size(), 3);
  EXPECT_EQ(Predict(test + " --mode=eager --per_device_eval_batch_size=1"), lines);
}

TEST(Classification, LabelsFollowTheModelOrTheirOrder) {
  const auto labels = [](const std::string& config, const std::string& rows,
                         const std::string& flags = "") {
    Train(Bert(config), "--task=classification --max_steps=10 --train_file=" +
                            Scratch("a.csv", "text,label\n" + rows) + " " + flags);
    return Json::ParseFile(ScratchPath("out/config.json"))["label2id"].ToString();
  };
  EXPECT_EQ(labels(R"(, "label2id": {"YES": 0, "NO": 1})", "a,no\nb,yes"),
            R"({"YES": 0, "NO": 1})");
  EXPECT_EQ(labels(R"(, "label2id": {"x": 0, "y": 1})", "a,yes\nb,no"), R"({"no": 0, "yes": 1})");
  EXPECT_EQ(labels("", "a,10\nb,9.0\nc,-1\nd, 9"), R"({"-1": 0, "9": 1, "10": 2})");
  EXPECT_FAILS(labels("", "a,yes\nb,Yes"), "a.csv:3: the label 'Yes' differs");
  EXPECT_EQ(labels("", "a,caf\u00e9\nb,cafe\u0301\nc,\uff11"), "{\"caf\u00e9\": 0, \"\uff11\": 1}");
  EXPECT_FAILS(labels("", "a,yes\nb,yes."), "a.csv:3: the label 'yes.' differs");
  EXPECT_FAILS(labels("", "a,1\nb,#DIV/0!"), "a.csv:3: the label '#DIV/0!' marks a missing value");
  EXPECT_FAILS(labels("", "a,yes\nb,"), "a.csv:3: the label is empty");
  EXPECT_FAILS(labels("", "a,0.5\nb,1"), "use --task=regression");
  EXPECT_FAILS(labels("", "a,x\nb,y", "--validation_file=" + Scratch("v.csv", "text,label\nc,z")),
               "v.csv:2: the label 'z' was not seen in training");
  EXPECT_FAILS(labels("", "a,x\nb,y", "--source_prefix=p"),
               "--source_prefix has no effect on the task classification");
}

TEST(Classification, TruncatedRowsAreReported) {
  testing::internal::CaptureStderr();
  Train(Bert(), "--task=classification --max_steps=10 --max_seq_length=4 --train_file=" +
                    Scratch("a.csv", "text,label\ngood good good,x\nbad,y"));
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("1 of 2 rows were too long"));
}

TEST(Metrics, MatchKnownValues) {
  namespace metrics = trainer::metrics;
  const metrics::Values predicted = {1, 1, 1, 0, 0, 0, 0, 1};
  const metrics::Values gold = {1, 1, 0, 0, 0, 0, 1, 1};  // 3 true positives, 3 true negatives.
  EXPECT_EQ(metrics::Accuracy(predicted, gold), 0.75);
  EXPECT_EQ(metrics::F1(predicted, gold), 0.75);
  EXPECT_THAT(metrics::Pearson(predicted, gold), DoubleNear((9 - 1) / 16.0, 1e-12));
  EXPECT_THAT(metrics::Spearman({1, 2, 2, 9}, {1, 3, 2, 4}), DoubleNear(3 / std::sqrt(10), 1e-12));
  EXPECT_EQ(metrics::Pearson({0.1, 0.1, 0.1}, {1, 2, 3}), 0);
}

// Two rows of each task, in GLUE's own layout.
std::string GlueFolder(const std::string& task) {
  const std::map<std::string, std::string> files = {
      {"cola", "x\t1\t\tgood\nx\t0\t*\t\"bad"},
      {"sst2", "sentence\tlabel\ngood\t1\nbad\t0\n"},
      {"mrpc",
       "\xef\xbb\xbfQuality\t#1 ID\t#2 ID\t#1 String\t#2 "
       "String\n1\t1\t2\tfilm\tgood\n0\t3\t4\tfilm\tbad\n"},
      {"stsb", "index\tsentence1\tsentence2\tscore\n0\tfilm\tgood\t4.75\n1\tfilm\tbad\t0.500\n"},
      {"qqp", "id\tquestion1\tquestion2\tis_duplicate\n0\tfilm\tgood\t1\n1\tfilm\tbad\t0\n"},
      {"mnli",
       "sentence1\tsentence2\tlabel1\tgold_"
       "label\nfilm\tgood\tx\tentailment\nfilm\tbad\tx\tcontradiction\n"},
      {"qnli",
       "index\tquestion\tsentence\tlabel\n0\tfilm\tgood\tentailment\n1\tfilm\tbad\tnot_"
       "entailment\n"},
      {"rte",
       "index\tsentence1\tsentence2\tlabel\n0\tfilm\tgood\tentailment\n1\tfilm\tbad\tnot_"
       "entailment\n"}};
  for (const char* name : {"train", "dev", "dev_matched", "dev_mismatched", "test"})
    Scratch(absl::StrCat(task, "/", name, ".tsv"), files.at(task));
  return absl::StrCat("--task_name=", task, " --data_dir=", ScratchPath(task));
}

TEST(Glue, EachTaskIsLearnedAndScoredByBothKindsOfModel) {
  const std::map<std::string, std::string> metrics = {{"cola", "matthews_correlation"},
                                                      {"sst2", "accuracy"},
                                                      {"mrpc", "f1"},
                                                      {"stsb", "spearman"},
                                                      {"qqp", "f1"},
                                                      {"mnli", "accuracy_mm"},
                                                      {"qnli", "accuracy"},
                                                      {"rte", "accuracy"}};
  for (const auto& [task, metric] : metrics) {
    for (const std::string& model : {Bert(), T5()}) {
      const Json result = Train(model, GlueFolder(task) + " --eval_strategy=no --max_steps=300");
      EXPECT_THAT(result["eval_" + metric].AsDouble(), DoubleNear(1, 1e-9)) << task << " " << model;
      EXPECT_EQ(result["eval_samples"].AsInt(), 2);
    }
    if (task == "stsb") {
      EXPECT_THAT(Each(Predict(GlueFolder(task)), "text"), ElementsAre("4.8", "0.4"));
    }
  }
}

TEST(Glue, TextThatIsNoLabelCountsAsWrong) {
  const Json result = Train(T5(), GlueFolder("cola") + " --max_steps=1 --learning_rate=0");
  EXPECT_EQ(result["eval_invalid"].AsInt(), 2);
  EXPECT_EQ(result["eval_accuracy"].AsDouble(), 0);
  EXPECT_THAT(result["eval_matthews_correlation"].AsDouble(), DoubleNear(-1, 1e-9));
  EXPECT_THAT(Each(Predict(GlueFolder("cola")), "label"), ElementsAre("(null)", "(null)"));
  EXPECT_THAT(
      Train(T5(), GlueFolder("stsb") + " --max_steps=1 --learning_rate=0")["eval_mse"].AsDouble(),
      DoubleNear((4.75 * 4.75 + 0.25) / 2, 1e-9));
}

TEST(Glue, T5GetsItsStandardPrompt) {
  GlueFolder("mnli");
  T5();
  const trainer::Options options{
      .model = {.config_name = ScratchPath("t5.json"), .tokenizer_name = "bytes"},
      .data = {.task_name = "mnli",
               .train_file = ScratchPath("mnli/train.tsv"),
               .text_column = "sentence1",
               .text_pair_column = "sentence2",
               .label_column = "gold_label",
               .cache_dir = ScratchPath("cache")}};
  trainer::Setup setup(options);
  const Example example = setup.PrepareTraining()[1];
  EXPECT_EQ(setup.context().tokenizer->Decode(example.ids), "mnli hypothesis: bad premise: film");
  EXPECT_EQ(setup.context().tokenizer->Decode(example.labels), "contradiction\x01");
}

TEST(Seq2Seq, LearnsToAnswerAndToStop) {
  const std::string rows = Scratch(
      "a.jsonl", "{\"q\": \"one\", \"a\": \"1\"}\n{\"q\": \"twenty\", \"a\": \"20 or so\"}");
  const std::string flags = " --text_column=q --source_prefix=say:";
  const Json result = Train(
      T5(),
      "--max_steps=300 --eval_strategy=no --predict_with_generate --target_column=a --train_file=" +
          rows + " --validation_file=" + rows + flags);
  EXPECT_EQ(result["eval_exact_match"].AsDouble(), 1);
  EXPECT_THAT(Each(Predict("--test_file=" + rows + flags), "text"), ElementsAre("1", "20 or so"));
  EXPECT_EQ(Lockstep("generate --prompt=twenty --source_prefix=say: --model_name_or_path=",
                     ScratchPath("out")),
            "20 or so\n");
}

TEST(MaskedLm, LearnsToFillInMasks) {
  std::string rows = "text\n";
  for (int i = 0; i < 32; ++i) rows += "good films .\n";
  Train(Bert(), "--task=masked_lm --train_file=" + Scratch("a.csv", rows));
  EXPECT_THAT(
      Each(Predict("--test_file=" + Scratch("t.txt", "[MASK] films [MASK]\nbad\n")), "text"),
      ElementsAre("good films.", "bad"));
}

class Pretraining : public testing::Test {
 protected:
  Dataset Read(const std::string& text) {
    Scratch("a.txt", text);
    return setup_.PrepareTraining();
  }

  const trainer::Options options_{.model = {.config_name = Bert()},
                                  .data = {.task = "ernie_pretrain",
                                           .train_file = ScratchPath("a.txt"),
                                           .cache_dir = ScratchPath("cache")}};
  trainer::Setup setup_{options_};
};

TEST_F(Pretraining, ReadsDocumentsSentencesAndWords) {
  std::string long_sentence;
  for (int i = 0; i < 100; ++i) long_sentence += "films ";
  const Dataset data = Read("good films.\nbad\n\n北京 大学\n北京\n \n" + long_sentence);
  ASSERT_EQ(data.size(), 4);
  EXPECT_THAT(data[0].word_starts, ElementsAre(/*second half*/ 4, 0, 1, 3, 4));
  EXPECT_THAT(data[1].word_starts, ElementsAre(/*second half*/ 4, 0, 2, 4, 5));
  EXPECT_EQ(data[2].ids.size(), 124);
  EXPECT_EQ(data[3].ids.size(), 76);
}

TEST_F(Pretraining, MasksSpansOfWholeWordsAndSwapsHalves) {
  std::string first;
  std::string second;
  for (int i = 0; i < 25; ++i) {
    first += "films ";  // Two tokens a word.
    second += "good good ";
  }
  const Example passage = Read(first + "\n" + second)[0];
  constexpr int kDraws = 2000;
  std::map<std::string, double> counts;
  std::set<int64_t> spans;  // In words.
  for (uint64_t key = 0; key < kDraws; ++key) {
    const TensorMap batch = setup_.task().Collate({passage}, std::span(&key, 1)).feed.tensors;
    std::vector<int64_t> ids = batch.at("input_ids").ToInts();
    const std::vector<int64_t> positions = batch.at("label_positions").ToInts();
    const std::vector<int64_t> labels = batch.at("labels").ToInts();
    for (size_t i = 0, words = 0; i < labels.size(); ++i) {
      const int64_t shown = std::exchange(ids[positions[i]], labels[i]);
      ++counts[shown == 4 ? "mask" : (shown == labels[i] ? "kept" : "random")];
      const bool next_chosen = i + 1 < labels.size() && positions[i + 1] == positions[i] + 1;
      ASSERT_TRUE(labels[i] != 8 || next_chosen) << "'film' without its '##s'";
      words += labels[i] != 9;
      if (!next_chosen) spans.insert(static_cast<int64_t>(std::exchange(words, 0)));
    }
    const bool swapped = batch.at("order_labels").item() == 1;
    counts["swapped"] += swapped;
    ASSERT_THAT((std::vector{ids[0], ids[1], ids[51], ids[52], ids[102]}),
                ElementsAre(2, swapped ? 5 : 8, 3, swapped ? 8 : 5, 3));
    ASSERT_EQ(Sum(batch.at("token_type_ids")).item(), 51);
  }
  const double chosen = counts["mask"] + counts["kept"] + counts["random"];
  EXPECT_NEAR(chosen / kDraws / 100, 0.15, 0.002);
  EXPECT_NEAR(counts["mask"] / chosen, 0.8, 0.01);
  EXPECT_NEAR(counts["random"] / chosen, 0.1 * 9 / 10,
              0.01);  // One of ten plain tokens is the same.
  EXPECT_NEAR(counts["swapped"] / kDraws, 0.5, 0.04);
  EXPECT_THAT(spans, ElementsAre(1, 2, 3));
}

TEST_F(Pretraining, MasksChangeEachEpochAndAreFixedForEvaluation) {
  const std::string file = Scratch(
      "a.txt", "good films . bad films . fine film .\nfine fine bad good . films bad film good");
  Train(Bert(R"(, "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0)"),
        "--task=ernie_pretrain --learning_rate=0 --max_steps=2 --logging_steps=1 --train_file=" +
            file + " --validation_file=" + file);
  EXPECT_NE(Logged(ScratchPath("out"), "loss")[0], Logged(ScratchPath("out"), "loss")[1]);
  EXPECT_EQ(Logged(ScratchPath("out"), "eval_loss")[0], Logged(ScratchPath("out"), "eval_loss")[1]);
}

}  // namespace
}  // namespace lockstep
