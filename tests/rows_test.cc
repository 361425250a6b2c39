// Users' own rows and labels, through train, eval and predict.
#include <iostream>

#include "absl/strings/str_replace.h"
#include "data/files/data_file.h"
#include "kernels/cpu/isa.h"
#include "tests/support/run.h"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Strings = std::vector<std::string>;

constexpr char kRows[] = "text,label\ngood,pos\nbad,neg\ngreat,pos\nawful,neg\n";

std::string Fresh() {
  return " --tokenizer_name=bytes --config_name=" +
         Scratch("tiny.json", R"({"model_type": "bert", "vocab_size": 256, "hidden_size": 16,
             "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32,
             "max_position_embeddings": 64})");
}

// A classifier that gets all of kRows right: neg is its class 0, and pos its class 1.
const std::string& Model() {
  static const std::string* const folder = [] {
    Lockstep("train --task=classification --max_steps=150 --learning_rate=1e-2 --threads=1",
             Fresh(), " --train_file=", Scratch("base.csv", kRows),
             " --output_dir=", ScratchPath("model"));
    RemoveAll(ScratchPath("model/runs"));  // ChangedModel copies only files.
    return new std::string(ScratchPath("model"));
  }();
  return *folder;
}

std::string Renamed(const std::string& first, const std::string& second) {
  return ChangedModel(Model(), {{"id2label", Json::Object{{"0", first}, {"1", second}}},
                                {"label2id", Json::Object{{first, 0}, {second, 1}}}});
}

std::string RowsWith(const std::string& first, const std::string& second) {
  return absl::StrReplaceAll(kRows, {{"neg", first}, {"pos", second}});
}

template <typename Body>
std::string NotesOf(const Body& body) {
  testing::internal::CaptureStderr();
  const absl::Status status = CatchErrors([&] { body(); });
  return testing::internal::GetCapturedStderr() + std::string(status.message());
}

// One step that changes nothing. Returns the names of the classes.
Strings Train(const std::string& model, const std::string& rows, const std::string& flags = "",
              const std::string& name = "a.csv") {
  Lockstep(
      "train --max_steps=1 --learning_rate=0 --overwrite_output_dir --model_name_or_path=", model,
      " --train_file=", Scratch(name, rows), " --output_dir=", ScratchPath("out"), " ", flags);
  const Json config = Json::ParseFile(ScratchPath("out/config.json"));
  Strings names;
  for (const auto& [id, label] : config["id2label"].AsObject()) names.push_back(label.AsString());
  return names;
}

Json Eval(const std::string& model, const std::string& rows, const std::string& flags = "",
          const std::string& name = "v.csv") {
  return Json::Parse(Lockstep("eval --model_name_or_path=", model,
                              " --validation_file=", Scratch(name, rows), " ", flags));
}

double Accuracy(const std::string& model, const std::string& rows) {
  return Eval(model, rows)["eval_accuracy"].AsDouble();
}

Json::Array Predict(const std::string& flags, const std::string& model = Model()) {
  return JsonLines(Scratch("lines", Lockstep("predict --model_name_or_path=", model, " ", flags)));
}

Json::Array PredictFile(const std::string& name, const std::string& rows,
                        const std::string& flags = "") {
  return Predict(absl::StrCat("--test_file=", Scratch(name, rows), " ", flags));
}

// Each as "row text label".
Strings Summary(const Json::Array& lines) {
  Strings rows;
  for (const Json& line : lines) {
    rows.push_back(absl::StrCat(line["row"].AsInt(), " ", line.String("text", "?"), " ",
                                line.String("label", "null")));
  }
  return rows;
}

TEST(Labels, TheModelsNamesMatchTheDatasAndKeepTheirIds) {
  for (const auto& [first, second] : {std::pair{"负面（差评）", "正面（好评）"},
                                      {"0.0", "1.0"},
                                      {"5.0", "1.0"},
                                      {"a", "A"},
                                      {"1", "01"},
                                      {"m²", "m2"},
                                      {"2.5", "0.5"},
                                      {"None", "Mild"}}) {
    const std::string model = Renamed(first, second);
    const std::string rows = RowsWith(first, second);
    EXPECT_EQ(Accuracy(model, rows), 1) << first;
    EXPECT_THAT(Train(model, rows), ElementsAre(first, second));
    EXPECT_EQ(Accuracy(ScratchPath("out"), rows), 1) << first;
  }
  EXPECT_EQ(Accuracy(Renamed("5.0", "1.0"), RowsWith("5", "1.00")), 1);
  EXPECT_EQ(Accuracy(Renamed("m2", "体育(足球)"), RowsWith("M²", "体育（足球）")), 1);
  EXPECT_FAILS(Accuracy(Renamed("ab", "AB"), RowsWith("Ab", "AB")),
               "v.csv:3: the label 'Ab' could be the model's class 0, 'ab', or its class 1, 'AB'");
}

TEST(Labels, KeepTheirSpellingAndCompareByValue) {
  EXPECT_THAT(Train(Model(), RowsWith("m²", "体育（足球）")), ElementsAre("m²", "体育（足球）"));
  EXPECT_THAT(Train(Model(), "text,label\na,1.00\nb,0\nc,1\nd,0.00\ne,1e1\nf,-1\n"),
              ElementsAre("-1", "0", "1", "1e1"));
  EXPECT_THAT(Train(Model(), RowsWith("9007199254740993", "9007199254740992")),
              ElementsAre("9007199254740992", "9007199254740993"));
  EXPECT_FAILS(Train(Model(), RowsWith("x²", "x₂")), "a.csv:3: the label 'x²' differs");
}

TEST(Labels, WhatWasDoneIsSaidUnlessTheyPlainlyAgreeWithTheHead) {
  const auto notes = [](const std::string& model, const std::string& rows) {
    return NotesOf([&] { Train(model, rows); });
  };
  EXPECT_THAT(notes(Model(), kRows), Not(testing::ContainsRegex("head|read as|keeps")));
  EXPECT_THAT(notes(Model(), RowsWith("pos", "zzz")),
              HasSubstr("keeps its weights, and neg becomes pos, pos becomes zzz"));
  EXPECT_THAT(notes(Model(), std::string(kRows) + "so,meh\n"),
              HasSubstr("(neg, pos), and replace them in a new head"));
  EXPECT_THAT(notes(Model(), "text,label\na,pos\n"), HasSubstr("no training row has them: neg"));
  EXPECT_THAT(notes(Renamed("1", "2"), RowsWith("0", "1")), HasSubstr("1 becomes 0, 2 becomes 1"));
  EXPECT_THAT(NotesOf([] { Eval(Model(), RowsWith("0", "1")); }),
              HasSubstr("ids of the model's classes (0 is neg, 1 is pos): lines 2, 3, 4, 5"));
  EXPECT_THAT(NotesOf([] { Eval(Model(), RowsWith("NEG", "pos")); }),
              HasSubstr("'NEG' is read as 'neg': lines 3, 5"));
  EXPECT_FAILS(
      Eval(ChangedModel(Model(), {{"id2label", Json::Object{{"1", "a"}, {"2", "b"}}}}), kRows),
      "\"id2label\" has no name for the id 0");
}

TEST(Labels, AMissingValueIsNoClass) {
  for (const std::string marker : {"NA", "NULL", "None", "<NA>", "N/A", "-100", "nan", "\\N"}) {
    const std::string rows = absl::StrCat(kRows, "so,", marker, "\n");
    const auto names_line_and_flag =
        AllOf(HasSubstr(".csv:6: the label '" + marker + "' marks a missing value"),
              HasSubstr("--skip_unlabelled_rows"));
    EXPECT_THAT(FailureOf([&] { Train(Model(), rows); }), names_line_and_flag);
    EXPECT_THAT(FailureOf([&] { Eval(Model(), rows); }), names_line_and_flag);
  }
  EXPECT_FAILS(Train(Model(), RowsWith("0", "1") + "so,?"), "a.csv:6: the label '?' marks");
  EXPECT_THAT(Train(Model(), RowsWith("-", "none")), ElementsAre("-", "none"));
  const std::string rows = absl::StrCat(kRows, "so,NA\n\nso,\n");
  EXPECT_THAT(Train(Model(), rows, "--skip_unlabelled_rows"), ElementsAre("neg", "pos"));
  // The second time, the cache has the rows.
  for (int time = 0; time < 2; ++time) {
    EXPECT_THAT(
        NotesOf([&] {
          EXPECT_EQ(Eval(Model(), rows, "--skip_unlabelled_rows"), Eval(Model(), kRows));
        }),
        AllOf(HasSubstr("v.csv: skipped for the label 'NA', which marks a missing value: line 6"),
              HasSubstr("v.csv: skipped for having no label: line 8"),
              HasSubstr("v.csv: skipped as blank: line 7")));
  }
  EXPECT_FAILS(Eval(Model(), rows), "v.csv:6:");
  const std::string tokenized = R"({"input_ids": [5], "label": 0}
      {"input_ids": [6], "label": -100}
      {"input_ids": [7], "label": null})";
  EXPECT_FAILS(Train(Model(), tokenized, "", "a.jsonl"), "a.jsonl:2: the label '-100' marks");
  EXPECT_EQ(Eval(Model(), tokenized, "--skip_unlabelled_rows", "a.jsonl")["eval_samples"], Json(1));
  EXPECT_FAILS(Train(Model(), kRows, "--task=masked_lm --skip_unlabelled_rows"), "has no effect");
}

TEST(Labels, AClassThatIsSpelledAsAMarkerIsNamed) {
  std::string rows = kRows;
  for (int i = 0; i < 11; ++i) rows += "so,None\n";
  EXPECT_FAILS(Train(Model(), rows), "rename it in the file, say to 'class None'");
  EXPECT_THAT(Train(Model(), RowsWith("Mild", "class None")), ElementsAre("Mild", "class None"));
  EXPECT_THAT(NotesOf([&] { Train(Model(), rows, "--skip_unlabelled_rows"); }),
              testing::ContainsRegex("the label 'None', .* 3 more .11 in all"));
}

TEST(Labels, AreNeitherScoresNorTextsNorAHeader) {
  for (const std::string score : {"1.5", "1,5", "1.234,5", "1,234.5"}) {
    EXPECT_FAILS(
        Train(Model(), "text;label\na;1\nb;" + score),
        "a.csv:3: the label " + score + " is not a class; for scores, use --task=regression");
  }
  for (const char* flag : {"--text_column=Label", "--text_pair_column=label"})
    EXPECT_FAILS(Train(Model(), kRows, flag), "'label' is both a text and the label");
  const auto notes = [](const std::string& header) {
    return NotesOf(
        [&] { Train(Model(), header + "pos,a\nneg,b\npos,c\n", "--column_names=label,text"); });
  };
  EXPECT_THAT(notes("mood,review\n"), HasSubstr("Warning: only one row has the class 'mood'"));
  EXPECT_THAT(notes(""), Not(HasSubstr("only one row")));
}

TEST(Scores, AFileHasOneDecimalMark) {
  Train(Model(), "text,label\na,1\n", "--task=regression");
  const auto eval = [](const std::string& scores, const std::string& flags = "") {
    return Eval(ScratchPath("out"), "text;label\n" + scores, flags);
  };
  EXPECT_EQ(eval("a;2,75\nb;3,125"), eval("a;2.75\nb;3.125"));
  EXPECT_EQ(eval("a;1.234,5\nb;500.000\nc;−1 000"), eval("a;1234.5\nb;500000\nc;-1e3"));
  EXPECT_EQ(eval("a;1,250,000\nb;12,500"), eval("a;1250000\nb;12500"));
  EXPECT_EQ(eval("a;2,5\nb;500.000", "--decimal_mark=,"), eval("a;2.5\nb;500000"));
  EXPECT_EQ(Eval(ScratchPath("out"), "text,label\na,3.125"), eval("a;3.125", "--decimal_mark=."));
  const auto notes = [](const std::string& more, const std::string& flags = "") {
    return NotesOf(
        [&] { Eval(ScratchPath("out"), "text,label\na,950\nb,1.200\nc,12.500\n" + more, flags); });
  };
  EXPECT_THAT(notes(""), HasSubstr("'1.200' is read as 1.2 (if points separate thousands, give "
                                   "--decimal_mark=,): lines 3, 4"));
  EXPECT_THAT(notes("d,0.5") + notes("", "--decimal_mark=."), Not(HasSubstr("is read as")));
  EXPECT_FAILS(eval("a;2,5\nb;500.000"), "v.csv:3: the point in '500.000' could mark decimals or");
  EXPECT_FAILS(eval("a;500.000"), "give --decimal_mark");
  EXPECT_FAILS(eval("a;3,125"), "v.csv:2: the comma in '3,125'");
  EXPECT_FAILS(eval("a;2,5\nb;3.5"),
               "v.csv:3: the score '3.5' needs a decimal point, and '2,5' on line 2");
  EXPECT_FAILS(eval("a;2,5", "--decimal_mark=."), "--decimal_mark gives a point");
  EXPECT_FAILS(eval("a;2²"), "v.csv:2: the score '2²' is not a number");
  EXPECT_FAILS(eval("a;2,5\nb;4\nTotal;6,5"), "v.csv:4: the row holds the total");
  EXPECT_FAILS(Eval(Model(), kRows, "--decimal_mark=,"),
               "has no effect on the task classification");
}

TEST(Files, TakeAnEncodingAndColumnNames) {
  const std::string latin = RowsWith("n\xe9g", "pos");
  EXPECT_THAT(FailureOf([&] { Train(Model(), latin); }),
              AllOf(HasSubstr("a.csv:3:"), HasSubstr("--encoding")));
  EXPECT_THAT(Train(Model(), latin, "--encoding=latin1"), ElementsAre("nég", "pos"));
  EXPECT_THAT(Train(Model(), latin, "--encoding=cp1251"), ElementsAre("nйg", "pos"));
  const std::string bare = "\"pos\",x,good\n\"neg\",y,bad\n";
  EXPECT_FAILS(Eval(Model(), bare), "give --column_names");
  EXPECT_EQ(Eval(Model(), bare, "--column_names=label,title,text")["eval_accuracy"], Json(1));
  EXPECT_THAT(Summary(PredictFile("t.csv", bare, "--column_names=x,y,text")),
              ElementsAre("1 good pos", "2 bad neg"));
  EXPECT_FAILS(PredictFile("t.csv", bare, "--column_names=text"),
               "the row has 3 cells and should have 1, one for each column's name");
  EXPECT_FAILS(PredictFile("t.jsonl", "{}", "--column_names=text"), "has no effect on JSON");
}

TEST(Files, AnEmptyTextIsReportedThoughItHasSpecialTokens) {
  const std::string tokenizer = "--tokenizer_name=tests/testdata/checkpoint_v1_labels";
  EXPECT_THAT(NotesOf([&] { Eval(Model(), "text,label\ngood,pos\n ,neg", tokenizer); }),
              HasSubstr("v.csv: used, though the text is empty: line 3"));
}

TEST(Files, TheCacheKnowsHowTheyWereRead) {
  const std::string rows = "text,label\ncaf\xe9,pos\n";
  EXPECT_NE(Eval(Model(), rows, "--encoding=latin1"), Eval(Model(), rows, "--encoding=cp1251"));
  EXPECT_NE(Eval(Model(), "good,bad,pos\n", "--column_names=text,x,label"),
            Eval(Model(), "good,bad,pos\n", "--column_names=x,text,label"));
}

TEST(Predict, WritesALineForEachRow) {
  for (const auto& [name, rows] :
       {std::pair{"pandas.csv", "text\ngood\n\"\"\nbad\n"},
        {"pandas.tsv", "text\ngood\n\"\"\nbad\n"},
        {"sheet.csv", "text\ngood\n\nbad\n"},
        {"two.csv", "text,label\ngood,\n,\nbad,\n,\n"},
        {"ids.csv", "id,text\n1,good\n\n2,\n3,bad\n"},
        {"lines.txt", "good\n\nbad\n\n"},
        {"table.txt", "text\tlabel\ngood\tpos\n\t\nbad\tneg\n"},
        {"a.jsonl", "{\"text\": \"good\"}\n{\"text\": \"\"}\n\n{\"text\": \"bad\"}"}}) {
    EXPECT_THAT(Summary(PredictFile(name, rows, "--per_device_eval_batch_size=1")),
                ElementsAre("1 good pos", "2  null", "3 bad neg"))
        << name;
  }
  EXPECT_THAT(Summary(PredictFile("last.csv", "text\n\"\"\ngood\n\"\"\n")),
              ElementsAre("1  null", "2 good pos", "3  null"));
  EXPECT_THAT(NotesOf([] { PredictFile("t.csv", "Report\nid,text\n1,\n2,good\nTotal,a"); }),
              AllOf(HasSubstr("may be a row of totals: line 5"),
                    HasSubstr("t.csv: skipped above the header: line 1"),
                    HasSubstr("t.csv: no text, and so no answer: line 3")));
}

TEST(Predict, ATableIsNotTakenForPlainLinesInSilence) {
  constexpr char kTable[] = "id,review\n1,good\n2,bad\n";
  constexpr char kNote[] = "each line is taken whole as a row";
  const auto notes = [](const char* rows) { return NotesOf([&] { PredictFile("t.txt", rows); }); };
  for (const char* rows : {kTable, "Title\na;b\n1;2\n3;4\n", "1\tgood\n", "text\ngood\n"})
    EXPECT_THAT(notes(rows), HasSubstr(kNote)) << rows;
  for (const char* rows : {"good, or bad\n", "good, or bad\nbad\ngood\n"})
    EXPECT_THAT(notes(rows), Not(HasSubstr(kNote))) << rows;
  EXPECT_FAILS(PredictFile("t.txt", kTable, "--text_column=reviw"),
               "no header has the column 'reviw'; the file's columns are: id, review");
  for (const char* rows : {kTable, "review\ngood\nbad\n"}) {
    EXPECT_THAT(Summary(PredictFile("t.txt", rows, "--text_column=review")),
                ElementsAre("1 ? pos", "2 ? neg"));
  }
  // A column that the model remembers gives way to the usual one, and suits plain lines.
  Train(Model(), "review,label\ngood,pos\nbad,neg\n", "--text_column=review");
  for (const char* rows : {"id,text\n1,good\n", "id,review\n1,good\n", "good\n"})
    EXPECT_EQ(Predict("--test_file=" + Scratch("t.txt", rows), ScratchPath("out")).size(), 1)
        << rows;
}

TEST(Predict, ALineHasItsInputAndItsScore) {
  const Json line =
      PredictFile("t.jsonl", R"({"id": 7, "text": "good", "Label": "x", "row": [1]})")[0];
  const Json::Array& logits = line["logits"].AsArray();
  EXPECT_EQ(line, Json(Json::Object{{"row", 1},
                                    {"id", 7},
                                    {"text", "good"},
                                    {"input_Label", "x"},
                                    {"input_row", Json::Array(1, 1)},
                                    {"label", "pos"},
                                    {"score", line["score"]},
                                    {"logits", logits}}));
  EXPECT_NEAR(line["score"].AsDouble(),
              1 / (1 + std::exp(logits[0].AsDouble() - logits[1].AsDouble())), 1e-7);
  Scratch("glob/a.txt", "good\nbad\n");
  Scratch("glob/b.txt", "bad\n");
  const Json::Array lines = Predict("--test_file=" + ScratchPath("glob/*.txt"));
  EXPECT_THAT(Summary(lines), ElementsAre("1 good pos", "2 bad neg", "1 bad neg"));
  EXPECT_EQ(lines[2]["file"].AsString(), ScratchPath("glob/b.txt"));
}

TEST(Predict, AGeneratedTextsScoreIsHowLikelyEvalFindsIt) {
  for (const std::string name : {"gpt2", "t5"}) {
    const std::string model = Reference("models/" + name);
    const Json line =
        Predict(absl::StrCat("--test_file=", Scratch("t.jsonl", R"({"input_ids": [5, 6]})"),
                             name == "t5" ? " --max_target_length=3" : " --max_new_tokens=3"),
                model)[0];
    Json::Array ids = {5, 6};
    Json::Array labels = line["output_ids"].AsArray();
    ASSERT_EQ(labels.size(), 3);
    if (name == "gpt2") {
      ids.insert(ids.end(), labels.begin(), labels.end());
      labels.insert(labels.begin(), 2, -100);
    }
    const Json row = Json::Object{{"input_ids", ids}, {"labels", labels}};
    EXPECT_NEAR(-std::log(line["score"].AsDouble()),
                Eval(model, row.ToString(), "", "v.jsonl")["eval_loss"].AsDouble(), 1e-5);
  }
}

TEST(Predict, ATableRunsNoFormulas) {
  const std::string rows = R"json({"text": "=1+1", "@n": "-2.5"}
      {"text": "", "more": " +cmd|'x'!A0"}
      {"text": "a;=b, \"c\"\nd", "@n": "-2+3"})json";
  for (const char* name : {"out.csv", "out.tsv"}) {
    PredictFile("t.jsonl", rows, "--output_file=" + ScratchPath(name));
    Strings read;
    DataFile(ScratchPath(name))
        .ReadRows({{"row", "text", "label", "score", "logits"}}, [&](const Row& row) {
          read.push_back(absl::StrCat(row.Text("row"), "|", row.Text("text"), "|", row.Text("'@n"),
                                      "|", row.Text("more"), "|", row.Text("label").size()));
        });
    EXPECT_THAT(read,
                ElementsAre("1|'=1+1|-2.5||3", "2|||' +cmd|'x'!A0|0", "3|a;=b, \"c\"\nd|'-2+3||3"));
  }
}

TEST(Predict, TakesAPromptOrStandardInput) {
  EXPECT_THAT(Summary(Predict("--prompt=bad")), ElementsAre("1 bad neg"));
  const auto piped = [](const std::string& text, const std::string& flags = "") {
    std::stringbuf input(text);
    const std::unique_ptr<std::streambuf, void (*)(std::streambuf*)> restore(
        std::cin.rdbuf(&input), [](std::streambuf* own) { std::cin.rdbuf(own); });
    return Summary(Predict(flags));
  };
  const auto both = ElementsAre("1 good pos", "2 bad neg");
  EXPECT_THAT(piped("good\nbad\n"), both);
  EXPECT_THAT(piped("id,text\n7,good\n8,bad\n", "--test_file=-"), both);
  EXPECT_THAT(piped("{\"text\": \"good\"}\n{\"text\": \"bad\"}"), both);
  for (const char* json : {"\xef\xbb\xbf\n { \"text\": \"good\"}\n{\"text\": \"bad\"}",
                           R"([{"text": "good"}, {"text": "bad"}])",
                           "[\n {\n \"text\": \"good\"\n },\n {\"text\": \"bad\"}\n]",
                           "{\n\"text\": \"good\"\n}\n{\"text\": \"bad\"}"})
    EXPECT_THAT(piped(json), both) << json;
  EXPECT_THAT(piped("[sic] good"), ElementsAre(HasSubstr("1 [sic] good")));
  EXPECT_FAILS(piped(R"(["good"])"), "standard input:1: expected a JSON object");
  EXPECT_FAILS(piped(R"({"text": "a"})", "--column_names=text"), "has no effect on JSON");
  EXPECT_FAILS(piped("id,review\n1,a\n", "--text_column=reviw"), "standard input:1: no header has");
  EXPECT_FAILS(piped("good\n\xe9"), "standard input:2:");
  EXPECT_FAILS(piped(""), "needs --test_file, --prompt, or rows on standard input");
  EXPECT_FAILS(piped("good", "--nproc=2"), "only one of several ranks");
  EXPECT_FAILS(Predict("--prompt=a --test_file=b.txt"), "not both");
  EXPECT_THAT(ListFolder(ScratchPath("cache")), Not(testing::Contains(HasSubstr("predict"))));
}

TEST(Messages, NameWhatToGiveInstead) {
  EXPECT_FAILS(Predict("--prompt=a --max_new_tokens=3", Reference("models/t5")),
               "; give --max_target_length");
  EXPECT_FAILS(Predict("--prompt=a --max_target_length=3", Reference("models/gpt2")),
               "; give --max_new_tokens");
  for (const char* name : {"p.xlsx", "p.XLS", "p.ods", "p.parquet"})
    EXPECT_FAILS(Predict("--prompt=a --output_file=" + ScratchPath(name)), "name a .csv file");
}

TEST(Messages, SpeakOfTokenTypesOnlyForPairs) {
  const std::string model = ChangedModel(Model(), {});
  Scratch("changed/tokenizer_config.json", R"({"tokenizer_class": "PreTrainedTokenizerFast"})");
  const auto notes = [](const std::string& folder, const std::string& flags) {
    return NotesOf([&] { Eval(folder, "text,more,label\na,b,pos\n", flags); });
  };
  EXPECT_THAT(notes(model, "--text_pair_column=more"), HasSubstr("the token type 0"));
  EXPECT_THAT(notes(model, "") + notes(Model(), "--text_pair_column=more"),
              Not(HasSubstr("token type")));
}

TEST(Messages, EscapeControlCharacters) {
  const std::string rows = "text,label\na,\x1b[31mred\nb,\"x\nSaved\"\nc,\u009b2J\u202e\n";
  const std::string escaped = R"(\u001b[31mred, x\nSaved, \u009b2J\u202e)";
  EXPECT_THAT(
      NotesOf([&] { Train(Model(), rows + "\n", "", "a\x07.csv"); }),
      AllOf(HasSubstr(escaped), HasSubstr("a\\u0007.csv: skipped"), Not(HasSubstr("\x1b"))));
  EXPECT_FAILS(Eval(ScratchPath("out"), kRows), escaped);
  EXPECT_FAILS(Shell("trainer/lockstep eval '--\x1b[2J\xff\nSaved'"),
               R"(unknown flag --\u001b[2J\xff\nSaved)");
  EXPECT_THAT(Lockstep("predict --prompt=a\u009b --model_name_or_path=", Model()),
              HasSubstr(R"("a\u009b")"));
}

TEST(Messages, NameTheLineAndFieldOfAFaultyTokenizedRow) {
  for (const auto& [fields, message] :
       {std::pair{R"("input_ids": [256])", "input_ids: the token id 256 is out of range"},
        {R"("input_ids": [])", "input_ids is empty"},
        {R"("input_ids": [[1]])", "input_ids: expected a whole number"},
        {R"("input_ids": [1], "token_type_ids": ["a"])", "token_type_ids: expected a whole number"},
        {R"("input_ids": [1], "token_type_ids": [2])", "token_type_ids: the token type 2"},
        {R"("input_ids": [1], "attention_mask": 1)", "attention_mask: expected a list"},
        {R"("input_ids": [1], "attention_mask": [1, 1])", "attention_mask: it has 2 values for 1"},
        {R"("input_ids": [1], "labels": "[1]")", "labels: expected a list"}}) {
    EXPECT_FAILS(Eval(Model(), absl::StrCat(R"({"label": 0, )", fields, "}"), "", "v.jsonl"),
                 absl::StrCat("v.jsonl:1: ", message));
  }
  EXPECT_FAILS(Eval(Reference("models/t5"), R"({"input_ids": [1], "labels": []})", "", "v.jsonl"),
               "v.jsonl:1: labels must be a list of at least one token id");
}

// Each sample's file is one that is now read in another way, or refused.
TEST(Checkpoints, Version1ResumesWithTheLabelsThatItRead) {
  for (const std::string name : {"classes", "scores"}) {
    const std::string sample = "tests/testdata/checkpoint_v1_labels/" + name;
    const std::string train =
        absl::StrCat("train --flagfile=", sample, "/flags --output_dir=", ScratchPath(name));
    EXPECT_FAILS(Lockstep(train), "rows.csv:");
    Lockstep(train, " --resume_from_checkpoint=", sample, "/checkpoint-2");
    EXPECT_THAT(Logged(ScratchPath(name), "loss"),
                testing::Pointwise(testing::DoubleNear(1e-5), Logged(sample, "loss")));
  }
  OrThrow(kernels::cpu::SetIsa(kernels::cpu::SupportedIsas()[0]));
}

}  // namespace
}  // namespace lockstep
