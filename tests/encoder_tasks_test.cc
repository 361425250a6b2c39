// Tagging, embeddings, rows with several labels, and rerankers. reference_test.cc compares the
// steps of all but embeddings with Transformers.
#include "serving/program.h"
#include "tests/support/encoder_recipes.h"
#include "tests/support/small_bert.h"

namespace lockstep::small_bert {
namespace {

using testing::HasSubstr;
using testing::Pointwise;

constexpr char kConll[] =
    "-DOCSTART- -X- O\n\nnew NNP B-LOC\nyork NNP I-LOC\nfilms NNS O\n\n"
    "good JJ O\n北京 NNP B-LOC\n. . O\n\nfine JJ O\nfilms NNS O\nnew NNP B-LOC\nyork NNP I-LOC\n";

std::string Compiled() {
  Lockstep("compile --for=inference --overwrite_output_dir --model_name_or_path=",
           ScratchPath("out"), " --output_dir=", ScratchPath("program"));
  return "--program=" + ScratchPath("program");
}

// Without their scores.
std::string Entities(const Json& answer) {
  std::string shown;
  for (const Json& entity : answer["entities"].AsArray()) {
    EXPECT_GT(entity["score"].AsDouble(), 0.5);
    absl::StrAppend(&shown, entity["text"].AsString(), " ", entity["label"].AsString(), " ",
                    entity["start"].AsInt(), " ", entity["end"].AsInt(), ";");
  }
  return shown;
}

TEST(Tagging, LearnsEntitiesAndPlacesThemInCharacters) {
  const std::string rows = Scratch("a.conll", kConll);
  const Json metrics = Train(rows, "--eval_strategy=no --validation_file=" + rows);
  EXPECT_EQ(metrics["eval_f1"].AsDouble(), 1);
  EXPECT_EQ(metrics["eval_support/LOC"].AsDouble(), 3);
  const std::string texts = Scratch("t.txt", "Finé  films New York\n\nfine\n");
  const Json::Array answers = Predict(texts);
  ASSERT_EQ(answers.size(), 3);
  EXPECT_EQ(Entities(answers[0]), "New York LOC 12 20;");
  EXPECT_TRUE(answers[1]["entities"].is_null());
  EXPECT_EQ(Entities(answers[2]), "");
  EXPECT_EQ(Predict(texts, "--mode=eager --per_device_eval_batch_size=1"), answers);
  EXPECT_EQ(Predict(texts, Compiled()), answers);
  const Json listed = Predict(rows).at(1);
  EXPECT_EQ(listed["tags"].ToString(), R"(["O", "B-LOC", "O"])");
  EXPECT_EQ(Entities(listed), "北京 LOC 5 7;");

  // A text that is longer than the model's positions is tagged to its end.
  std::string text;
  for (int i = 0; i < 20; ++i) text += "new york films ";
  const Json far = Predict(Scratch("long.txt", text), "--max_seq_length=6").at(0);
  EXPECT_THAT(Entities(far), testing::EndsWith("new york LOC 285 293;"));
}

TEST(Tagging, OnlyAWordsFirstTokenHasItsTag) {
  const auto tokenized = [](const std::string& file, const std::string& flags = "") {
    return Lockstep("tokenize --task=token_classification --config_name=", Folder(),
                    " --train_file=", file, " ", flags);
  };
  const std::string expected =
      R"({"input_ids": [2, 5, 8, 9, 3], "labels": [-100, 2, 0, -100, -100]})"
      "\n"
      R"({"input_ids": [2, 11, 12, 8, 10, 3], "labels": [-100, 0, -100, 1, 2, -100]})"
      "\n";
  EXPECT_EQ(tokenized(Scratch("a.txt",
                              "good\tO\r\nfilms\tB-X\r\n\r\n\r\n北京\tB-X\r\nfilm\tI-X\r\n.\tO")),
            expected);
  EXPECT_EQ(tokenized(Scratch("a.csv",
                              "tokens,tags\n\"['good', 'films']\",\"['O', 'B-X']\"\n"
                              "['北京' 'film' '.'],['B-X' 'I-X' 'O']\n")),
            expected);
  const std::string numbered =
      Scratch("a.jsonl", R"({"tokens": ["good", "films"], "ner_tags": [0, 1]}
{"tokens": ["北京", "film", "."], "ner_tags": [1, 2, 0]})");
  const std::string named = tokenized(numbered, "--tag_names=O,B-X,I-X");
  EXPECT_EQ(tokenized(Reference("files/tagged.parquet")), named);
  EXPECT_THAT(named, HasSubstr("[-100, 1, -100, 2, 0, -100]"));
  EXPECT_THAT(Said([&] { tokenized(numbered); }), HasSubstr("the tags are numbers"));
  EXPECT_FAILS(tokenized(Scratch("b.jsonl", R"({"tokens": ["good"], "tags": ["O", "B-X"]})")),
               "b.jsonl:1: the row has 1 words and 2 tags");
  EXPECT_FAILS(tokenized(Scratch("b.conll", "good O\nnew york B-X\n")),
               "b.conll:2: the line has 3 cells");
}

TEST(Tagging, AHeaderOrAWordsNumberIsNotTakenForAWord) {
  const auto tokenized = [](const std::string& lines, const std::string& flags = "") {
    return Lockstep("tokenize --task=token_classification --config_name=", Folder(),
                    " --train_file=", Scratch("a.tsv", lines), " ", flags);
  };
  const std::string expected = tokenized("good\tB-X\nfilm\tO\n");
  EXPECT_EQ(tokenized("Word\tTag\ngood\tB-X\nfilm\tO\n"), expected);
  EXPECT_EQ(tokenized("# id 1\ngood\tB-X\nfilm\tO\n"), expected);
  const std::string numbered = "1\tgood\tB-X\n2\tfilm\tO\n";
  EXPECT_FAILS(tokenized(numbered), "a.tsv:2: the first cell seems to number the words");
  EXPECT_EQ(tokenized(numbered, "--column_names=id,text,label"), expected);
  EXPECT_THAT(Said([&] { tokenized("good\tB-X\nfilm\t0\n"); }), HasSubstr("the tag '0' is not O"));
}

TEST(Tagging, NumbersAreATaggersOwnIdsThoughSomeAreAbsent) {
  Lockstep("train --max_steps=1 --tokenizer_name=", Folder(),
           " --model_name_or_path=", Reference("models/distilbert_tagging"),
           " --output_dir=", ScratchPath("out"),
           " --train_file=", Scratch("a.jsonl", R"({"tokens": ["good", "film"], "tags": [0, 3]})"));
  EXPECT_EQ(Json::ParseFile(ScratchPath("out/config.json"))["id2label"]["3"].AsString(), "B-Y");
}

TEST(Tagging, AHeadForWholeTextsIsNotTakenForWords) {
  const std::string rows = " --validation_file=" + Scratch("a.conll", kConll);
  EXPECT_FAILS(Lockstep("eval --task=token_classification --model_name_or_path=",
                        Reference("models/bert_classification"), rows),
               "first train it with --task=token_classification");
}

TEST(Embedding, MatchesSentenceTransformers) {
  const std::string folder = Reference("embedding");
  const Json expected = Json::ParseFile(folder + "/expected.json");
  const Json::Array answers = Predict(folder + "/rows.jsonl", "--model_name_or_path=" + folder);
  ASSERT_EQ(answers.size(), expected["embeddings"].AsArray().size());
  const auto numbers = [](const Json& list) {
    std::vector<double> values;
    for (const Json& value : list.AsArray()) values.push_back(value.AsDouble());
    return values;
  };
  for (size_t i = 0; i < answers.size(); ++i) {
    EXPECT_THAT(numbers(answers[i]["embedding"]),
                Pointwise(testing::DoubleNear(1e-6), numbers(expected["embeddings"].AsArray()[i])));
  }
  const std::string out = ScratchPath("out");
  Lockstep("train --max_steps=10 --logging_steps=1 --shuffle=false --model_name_or_path=", folder,
           " --train_file=", folder, "/rows.jsonl --output_dir=", out, " ",
           expected["flags"].AsString());
  for (const char* key : {"loss", "grad_norm"})
    EXPECT_THAT(Logged(out, key), Pointwise(testing::DoubleNear(2e-4), numbers(expected[key])));
  const models::WeightFiles ours(WeightsIn(out));
  const models::WeightFiles theirs(folder + "/trained.safetensors");
  for (const std::string& name : theirs.Names()) {
    if (name.starts_with("pooler.")) continue;
    EXPECT_THAT(StoredValues(ours, name),
                Pointwise(testing::FloatNear(1e-5), StoredValues(theirs, name)))
        << name;
  }
  EXPECT_EQ(Json::ParseFile(out + "/modules.json").AsArray().size(), 3);
  EXPECT_EQ(Json::ParseFile(out + "/sentence_bert_config.json")["max_seq_length"].AsInt(), 12);
  const std::string texts = Scratch("t.txt", "w1 w2\nw3\n");
  EXPECT_EQ(Predict(texts, Compiled()), Predict(texts));
}

TEST(Embedding, TakesOnlyPairsThatMatch) {
  EXPECT_FAILS(
      Train(Scratch("a.csv", "sentence1,sentence2,score\ngood,bad,0\n"), "--task=embedding"),
      "has the column 'score', and the task embedding takes every pair for a match");
  EXPECT_FAILS(Train(Scratch("a.csv", "text\ngood\n"), "--task=embedding"), "needs pairs of texts");
  const std::string pairs = Scratch("a.csv", "query,answer\ngood,fine\nbad,film\nnew,york\n");
  EXPECT_EQ(Train(pairs,
                  "--task=embedding --eval_strategy=no --validation_file=" + pairs)["eval_accuracy"]
                .AsDouble(),
            1);
  // A second run replaces the subfolder, and a classifier removes it.
  Train(pairs, "--task=embedding --max_steps=1");
  EXPECT_TRUE(IsFile(ScratchPath("out/1_Pooling/config.json")));
  Train(Reference("files/rows.csv"), "--task=classification --max_steps=1");
  EXPECT_FALSE(IsFolder(ScratchPath("out/1_Pooling")) || IsFile(ScratchPath("out/modules.json")));
}

TEST(Embedding, ReadsListsOfTextsInEachWayOfWritingThem) {
  const auto tokenized = [](const std::string& name, const std::string& rows) {
    return Lockstep("tokenize --task=embedding --config_name=", Folder(),
                    " --train_file=", Scratch(name, rows));
  };
  const std::string expected = tokenized(
      "a.jsonl", R"({"anchor": "good", "positive": "fine", "negative": ["bad", "film"]})");
  EXPECT_THAT(expected, HasSubstr(R"("negative_2_input_ids": [2, 8, 3])"));
  EXPECT_EQ(tokenized("a.csv", "anchor,positive,negative_1,negative_2\ngood,fine,bad,film\n"),
            expected);
  EXPECT_EQ(tokenized("a.tsv", "query\tpos\tneg\ngood\t['fine', 'new']\t['bad', 'film']\n"),
            expected);
}

TEST(SeveralLabels, ComeAsPythonPrintsThem) {
  const auto tokenized = [](const std::string& both, const std::string& one,
                            const std::string& none) {
    return Lockstep("tokenize --task=classification --config_name=", Folder(), " --train_file=",
                    Scratch("a.tsv", absl::StrCat("text\tlabel\ngood\t", both, "\nbad\t", one,
                                                  "\nfine\t", none, "\n")));
  };
  const std::string expected = tokenized("['a', 'b']", "['a']", "[]");
  EXPECT_EQ(tokenized("('a', 'b')", "('a',)", "()"), expected);
  EXPECT_EQ(tokenized("{'b', 'a'}", "{'a'}", "set()"), expected);
  EXPECT_EQ(tokenized("[np.str_('a'), np.str_('b')]", "[np.str_('a')]", "[]"), expected);
  EXPECT_THAT(Said([&] { tokenized("a|b", "a", "c"); }), HasSubstr("give --label_separator='|'"));
}

TEST(SeveralLabels, ComeFromListsOrASeparator) {
  const std::string lists = Scratch("a.jsonl", R"({"text": "good film", "labels": ["art", "pos"]}
{"text": "bad", "labels": []}
{"text": "bad film", "labels": ["art"]}
{"text": "good", "labels": ["pos"]})");
  EXPECT_EQ(Train(lists, "--task=classification --eval_strategy=no --validation_file=" +
                             lists)["eval_macro_f1"]
                .AsDouble(),
            1);
  const std::string weights = ReadFile(WeightsIn(ScratchPath("out")));
  const Json::Array answers = Predict(lists);
  for (const Json& answer : answers) EXPECT_EQ(answer["labels"], answer["input_labels"]);
  EXPECT_EQ(Predict(lists, Compiled()), answers);
  const Prediction served = OrThrow(Program::Load(ScratchPath("program"))).Classify({{"good"}})[0];
  EXPECT_EQ(served.label, "");
  EXPECT_THAT(served.logits, testing::ElementsAre(testing::Lt(0), testing::Gt(0)));
  Train(Scratch("a.csv", "text,label\ngood film,art|pos\nbad,\nbad film,art\ngood,pos\n"),
        "--task=classification --label_separator=|");
  EXPECT_TRUE(ReadFile(WeightsIn(ScratchPath("out"))) == weights);
}

TEST(Reranking, IsTheTaskOfOneLogitWithLabelsOfYesOrNo) {
  const std::string model = ChangedModel(
      Folder(),
      {{"num_labels", 1}, {"architectures", Json::Array{"BertForSequenceClassification"}}});
  const auto problem = [&](const std::string& rows, const std::string& flags = "") {
    Train(Scratch("a.csv", "query,passage,label\n" + rows), "--config_name=" + model + " " + flags);
    return Json::ParseFile(ScratchPath("out/config.json"))["problem_type"].AsString();
  };
  EXPECT_EQ(problem("good,film,0.5\nbad,film,3\n", "--max_steps=1"), "regression");
  EXPECT_EQ(problem("good,film,1\nbad,film,0\n", "--max_steps=1 --task=regression"), "regression");
  EXPECT_FAILS(problem("good,film,3\n", "--task=reranking"),
               "a.csv:2: the label 3 is not from 0 to 1");
  EXPECT_EQ(problem("good,film,1\nbad,film,0\n"), "multi_label_classification");
  const Json::Array answers = Predict(ScratchPath("a.csv"));
  EXPECT_NEAR(answers.at(0)["score"].AsDouble(), 1, 0.05);
  EXPECT_NEAR(answers.at(1)["score"].AsDouble(), 0, 0.05);
}

TEST(LabelTasks, GiveTheSameBitsWithEverySwitchOnAndAfterAResume) {
  const std::vector<std::string> tasks = LabelTasks();
  const char* const types[] = {"llama", "distilbert", "xlm-roberta", "modernbert", "roberta"};
  for (size_t i = 0; i < tasks.size(); ++i) {
    const Recipe recipe{"", SmallEncoder(types[i]).ToString(), tasks[i]};
    SCOPED_TRACE(recipe.flags);
    const auto train = [&](const std::string& flags) {
      Lockstep(TrainCommand(recipe, ScratchPath("out")),
               "--gradient_accumulation_steps=2 --save_steps=2 ", flags);
      return Outcome(ScratchPath("out"));
    };
    for (const std::string more : {"", " --bf16", " --use_peft --lora_r=2"}) {
      const std::string expected = train("--mode=eager --threads=1" + more);
      EXPECT_TRUE(train("--threads=3 --recompute --optimize_offload" + more) == expected) << more;
      EXPECT_TRUE(train("--resume_from_checkpoint=" + ScratchPath("out/checkpoint-2") + more) ==
                  expected)
          << more;
    }
  }
}

}  // namespace
}  // namespace lockstep::small_bert
