#include <algorithm>
#include <numeric>

#include "core/testing.h"
#include "data/dataset.h"
#include "data/files/data_file.h"
#include "data/files/numbers.h"
#include "data/packing.h"
#include "data/sampler.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using Strings = std::vector<std::string>;

// Each row as "text|label".
Strings Read(const std::string& name, const std::string& contents,
             const Strings& implied_header = {}, const Dialect& dialect = {}) {
  WriteFile(ScratchPath(name), contents);
  Strings rows;
  DataFile(ScratchPath(name), dialect)
      .ReadRows({{"text", "label"}, implied_header}, [&](const Row& row) {
        rows.push_back(row.Text("text") + "|" + row.Text("label"));
      });
  return rows;
}

// The text of each row, as `predict` reads it.
Strings Texts(const std::string& name, const std::string& contents) {
  WriteFile(ScratchPath(name), contents);
  Strings texts;
  DataFile(ScratchPath(name), {.known_columns = {"label"}})
      .ReadRows({{"text"}}, [&](const Row& row) { texts.push_back(row.Text("text")); });
  return texts;
}

std::string Utf16(std::u16string_view text, bool big) {
  std::string bytes(BytesOf(std::span(text)));
  for (size_t i = 0; big && i < bytes.size(); i += 2) std::swap(bytes[i], bytes[i + 1]);
  return bytes;
}

TEST(Rows, FilesAsPeopleSaveThemReadLikeCleanOnes) {
  const std::u16string sheet =
      u"\ufefftext\tlabel\r\n\"é, \"\"😀\"\"\"\t1\r\n\"two\r\nlines\"\t0\r\n";
  const std::pair<const char*, std::string> files[] = {
      {"a.csv", "text,label\n\"é, \"\"😀\"\"\",1\n\"two\nlines\",0\n"},
      {"a.CSV",
       "\xef\xbb\xbfReviews, 2026\r\n\r\n Label ;id;TEXT;\r\n1;7;\"é, "
       "\"\"😀\"\"\";\r\n;;;\r\n0;8;\"two\r\nlines\""},
      {"b.csv", "text,label\r\"é, \"\"😀\"\"\",1\rtext,label\r\"two\rlines\",0\r"},
      {"a.tsv", Utf16(sheet, false)},
      {"a.txt", Utf16(sheet, true)},
      {"b.tsv", "\xff\xfe" + std::string(2, '\0') +
                    std::string(BytesOf(std::span(std::u32string_view(
                        U"text\tlabel\n\"é, \"\"😀\"\"\"\t1\n\"two\nlines\"\t0\n"))))},
      {"a.jsonl",
       "{\"text\": \"é, \\\"😀\\\"\", \"label\": 1}\r\n\r\n{\"Text\": \"two\\nlines\", \"label\": "
       "\"0\"}"},
      {"a.json",
       R"([{"text": "é, \"😀\"", "label": 1, "x": "}"}, {"text": "two\nlines", "label": 0}])"},
      {"b.json",
       R"({"v": 1, "data": [{"text": "é, \"😀\"", "label": 1}, {"text": "two\nlines", "label": 0}]})"},
  };
  for (const auto& [name, contents] : files) {
    EXPECT_THAT(Read(name, contents), ElementsAre("é, \"😀\"|1", "two\nlines|0")) << name;
  }
}

TEST(Rows, AQuoteInAPlainTsvSwallowsNoRows) {
  EXPECT_THAT(Read("a.tsv", "text\tlabel\n\"He said\t1\nmore\t0\nbye\"\t1\n"),
              ElementsAre("\"He said|1", "more|0", "bye\"|1"));
  EXPECT_THAT(Read("a.tsv", "text\tlabel\n\"No,\" I said\t1\n\"Yes\"\t0\n"),
              ElementsAre("\"No,\" I said|1", "\"Yes\"|0"));
  // As CoLA: no header, and no final newline.
  EXPECT_THAT(Read("a.tsv", "gj\t1\t\tGood.\ngj\t0\t*\t\"Bad", {"source", "label", "mark", "text"}),
              ElementsAre("Good.|1", "\"Bad|0"));
}

TEST(Rows, ErrorsGiveFileLineAndCause) {
  EXPECT_FAILS(Read("a.csv", "text,label\nok,1\nno, way,0\n"), "a.csv:3: the row has 3 cells");
  EXPECT_FAILS(Read("a.csv", "text,label\n\"open,1\nok,0\n"), "a.csv:2: a quote opens");
  EXPECT_FAILS(Read("a.csv", "sentence,label\nok,1\n"),
               "no header has the columns 'text' and 'label'");
  EXPECT_FAILS(Read("a.csv", "TEXT,Text,label\na,b,1\n"), "two columns are named 'text'");
  EXPECT_FAILS(Read("a.csv", "text,label\ncaf\xe9,1\n"),
               "a.csv:2: byte 4 of the line is not UTF-8");
  EXPECT_FAILS(Read("a.jsonl", "\n{\"text\": \"a\"}"),
               "a.jsonl:2: the row has no 'label'; its columns are: text");
  EXPECT_FAILS(Read("a.json", "[\n{\"text\": \"a\", \"label\": 1},\n{\"text\""),
               "a.json:3: the JSON is not closed");
  EXPECT_FAILS(Read("a.xlsx", "x"), "the name must end in");
  EXPECT_FAILS(MatchFiles(ScratchPath("*.none")), "there is no file");
}

TEST(Rows, AMarkOrTheFlagNamesTheEncoding) {
  const auto read = [](const std::string& contents, const std::string& encoding) {
    return Read("a.csv", contents, {}, {.encoding = encoding});
  };
  const std::string unmarked = Utf16(u"text,label\né,1", false);
  EXPECT_THAT(read(unmarked, "utf-16le"), ElementsAre("é|1"));
  EXPECT_THAT(read("\xff\xfe" + unmarked, "latin-1"), ElementsAre("é|1"));
  EXPECT_THAT(read("text,label\n\x80,1", "cp1252"), ElementsAre("€|1"));
  EXPECT_THAT(read("text,label\n\x83\x7c,1", "shift_jis"), ElementsAre("ポ|1"));
  EXPECT_THAT(read("text,label\n1,a", "cp1258"), ElementsAre("1|a"));
  EXPECT_FAILS(read(unmarked, ""),
               "a.csv:1: the line holds a NUL, which is not UTF-8 text; remove it, or if the file "
               "is UTF-16, give --encoding");
  EXPECT_FAILS(read(unmarked, "utf-16"), "has no byte-order mark");
  EXPECT_FAILS(read(unmarked + "x", "utf-16le"), "a.csv:2: the line is not UTF-16LE");
  EXPECT_FAILS(read("text,label\r\na,1\r\n\x81,1", "cp1252"), "a.csv:3: the line is not CP1252");
  EXPECT_FAILS(read("text,label\na,\xe2\x82", ""), "a.csv:2: byte 3");
  EXPECT_FAILS(read("text,label\na,\xed\xa0\x80", ""), "a.csv:2: byte 3");
  EXPECT_FAILS(read("", "klingon"), "--encoding=klingon: iconv has no such encoding");
  EXPECT_FAILS(read("", "utf-8//IGNORE"), "no such encoding");
}

TEST(Rows, ADataRowIsNeverTheHeader) {
  EXPECT_FAILS(Texts("a.csv", "id,type,message\n1,text,good\n2,image,bad\n"),
               "no header has the column 'text'; the file's columns are: id, type, message.");
  for (const char* contents :
       {",type\nx,text\ny,image\n", "message\ngood\ntext\nbad\n", "1,text,good\n2,image,bad\n",
        "id;message\nx;audio,text,video\ny;a,b,c\n", "kim,text,a\nlee,text,b\nkim,text,c\n",
        "type,role,message\ntext,label,good\nimage,icon,bad\n", "id,message\nx,\"a\ntext\nb\"\n"})
    EXPECT_FAILS(Texts("a.csv", contents), "no header has the column 'text'") << contents;
  for (const char* contents :
       {"id,text\n1,text\n2,b\n", "sep=;\nid;text\n1;text\n2;b\n",
        "Text\n\ntext,label\ntext,1\nb,0\n", "Author,Kim\n\ntext,label\ntext,1\nb,0\n",
        "id, text\n1, text\n2, b\n"})
    EXPECT_THAT(Texts("a.csv", contents), ElementsAre("text", "b")) << contents;
  EXPECT_THAT(Texts("a.txt", "images, text, video\ntext\na,text\n"),
              ElementsAre("images, text, video", "text", "a,text"));
}

TEST(Rows, ColumnNamesStandForAHeader) {
  const Dialect named{.column_names = {"label", "text"}};
  EXPECT_THAT(Read("a.csv", "1;a, b\n1;\"c\nd\"\n0;text\n", {}, named),
              ElementsAre("a, b|1", "c\nd|1", "text|0"));
  EXPECT_THAT(Read("a.txt", "Label\tText\n1\ta\n", {}, named), ElementsAre("a|1"));
  EXPECT_FAILS(Read("a.csv", "1,a,b\n", {}, named), "a.csv:1: the row has 3 cells");
  EXPECT_FAILS(Read("a.csv", "1,a\n", {}, {.column_names = {"label", "body"}}),
               "--column_names must have the columns 'text' and 'label'");
}

TEST(Numbers, AreReadWithOneDecimalMark) {
  for (const char* text : {"1234.5", "+1,234.50", "1 234.5", "1'234.5", "1.2345E3", "１２３４．５"})
    EXPECT_EQ(ParseNumber(text, '.').value().value, 1234.5) << text;
  EXPECT_EQ(ParseNumber("−1.234,5", ',').value().value, -1234.5);
  EXPECT_EQ(ParseNumber("-0.0", '.').value().exact, ParseNumber("0", '.').value().exact);
  for (const char* text :
       {"", "-", ".", "1,23", "0,123", "1234,567", "1.2.3", "1e", "1e999", "2²", "0x1", "5-"})
    EXPECT_FALSE(ParseNumber(text, '.')) << text;
}

TEST(LineReader, PiecesMayEndAnywhereInUtf16) {
  std::u16string text = u"\ufeff";
  for (int i = 0; i < 200000; ++i) text += u"😀a\r\n";
  WriteFile(ScratchPath("a.txt"), Utf16(text, false));
  LineReader reader(ScratchPath("a.txt"));
  for (std::string line; reader.Next(line);) ASSERT_EQ(line, "😀a");
  EXPECT_EQ(reader.number(), 200000);
}

TEST(Dataset, IsBuiltOnceAndAgainIfDamaged) {
  const Example example{.ids = {1, 2, 3}, .labels = {-100}};
  int builds = 0;
  const auto open = [&] {
    return Dataset::Cached(ScratchPath("cache"), "key", [&](const ExampleSink& add) {
      add({});
      add(example);
      return Json(++builds);
    });
  };
  open();
  EXPECT_EQ(open()[1], example);
  EXPECT_EQ(open().notes().AsInt(), 1);
  const std::string path = ScratchPath("cache/" + ListFolder(ScratchPath("cache"))[0]);
  WriteFile(path, "x" + ReadFile(path).substr(1));
  EXPECT_EQ(open()[0], Example());
  EXPECT_EQ(builds, 2);
}

TEST(Sampler, AnEpochUsesEachExampleOnceInItsOwnOrder) {
  Sampler sampler{
      .examples = 13, .micro_batch_size = 2, .micro_batches = 3, .seed = 1, .shuffle = true};
  const auto epoch = [&](int number) {
    std::vector<int64_t> order;
    for (int i = 0; i < 9; ++i)
      std::ranges::copy(sampler.MicroBatch(number * 3 + i / 3, i % 3), std::back_inserter(order));
    return order;
  };
  std::vector<int64_t> all(13);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_TRUE(std::ranges::is_permutation(epoch(1), all));
  EXPECT_NE(epoch(0), epoch(1));
  EXPECT_THAT(sampler.MicroBatch(2, 1), testing::IsEmpty());
  sampler.shuffle = false;
  EXPECT_EQ(epoch(1), all);
  sampler.drop_last = true;
  EXPECT_EQ(sampler.StepsPerEpoch(), 2);
}

std::vector<std::vector<int64_t>> RowsOf(const Packs& packs) {
  std::vector<std::vector<int64_t>> all;
  for (int64_t i = 0; i < packs.size(); ++i) all.emplace_back(packs[i].begin(), packs[i].end());
  return all;
}

TEST(Packs, WithoutASeedKeepTheOrder) {
  const int64_t lengths[] = {12, 4, 6, 1, 7, 3, 10};
  const std::vector<std::vector<int64_t>> expected = {{0}, {1, 2}, {3, 4}, {5}, {6}};
  EXPECT_EQ(RowsOf(Packs(lengths, 10, std::nullopt)), expected);
}

TEST(Packs, HoldEachRowOnceAndAreNearlyFull) {
  std::vector<int64_t> lengths(2500);
  for (int64_t i = 0; i < std::ssize(lengths); ++i) lengths[i] = 1 + i * i % 97;
  const auto packs = RowsOf(Packs(lengths, 128, 1));
  std::vector<int> uses(lengths.size());
  for (const std::vector<int64_t>& pack : packs) {
    int64_t tokens = 0;
    for (const int64_t row : pack) {
      tokens += lengths[row];
      ++uses[row];
    }
    EXPECT_LE(tokens, 128);
  }
  EXPECT_THAT(uses, testing::Each(1));
  EXPECT_GT(std::reduce(lengths.begin(), lengths.end()), 124 * std::ssize(packs));
  EXPECT_NE(packs, RowsOf(Packs(lengths, 128, 2)));
}

}  // namespace
}  // namespace lockstep
