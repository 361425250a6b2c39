#include "data/files/conll.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "data/files/cells.h"
#include "data/unicode.h"

namespace lockstep {
namespace {

constexpr size_t kMostWords = 1 << 20;  // In a sentence.

// A line that has tabs is cut only there, since its word may hold a space.
Cells CellsOfWord(std::string_view line) {
  line = absl::StripAsciiWhitespace(line);
  if (!absl::StrContains(line, '\t')) return absl::StrSplit(line, ' ', absl::SkipEmpty());
  return absl::StrSplit(line, '\t', absl::SkipEmpty());
}

class ConllReader {
 public:
  ConllReader(const DataFile& file, const RowFormat& format, const RowSink& sink)
      : file_(file),
        columns_(format.columns),
        sink_(sink),
        is_universal_(HasFormat(file.path(), {".conllu"})),
        lists_(columns_.size()) {
    const Cells& names = file.dialect().column_names;
    width_ = names.size();
    for (size_t i = 0; i < columns_.size() && !names.empty(); ++i) {
      const auto found = std::ranges::find_if(names, std::bind_front(SameName, columns_[i]));
      Require(found != names.end(), "--column_names must have the column '", columns_[i],
              "', and has: ", absl::StrJoin(names, ", "));
      places_.push_back(found - names.begin());
    }
    if (!is_universal_ || !names.empty()) return;
    width_ = 10;
    places_ = {1, 3};
  }

  void Take(const std::string& line, int64_t number) {
    if (IsBlank(line)) return EndSentence();
    const Cells cells = CellsOfWord(line);
    if (cells[0] == "-DOCSTART-") return EndSentence();
    // CoNLL-U has lines for contractions and for elided words, beside the words themselves.
    if (IsComment(line) || (is_universal_ && cells[0].find_first_of("-.") != std::string::npos))
      return;
    if (std::exchange(is_at_top_, false) && IsHeader(cells))
      return sink_.skipped(number, "skipped as a header");
    if (first_line_ == 0) first_line_ = number;
    WithContext(Location(file_.path(), number), [&] { AddWord(cells); });
  }

  void EndSentence() {
    if (first_line_ == 0) return;
    Json::Object fields;
    for (size_t i = 0; i < columns_.size(); ++i)
      fields.emplace_back(columns_[i], std::exchange(lists_[i], {}));
    const Row row(std::move(fields), std::exchange(first_line_, 0));
    WithContext(Location(file_.path(), row.line()), [&] { sink_.row(row); });
  }

 private:
  // Elsewhere than in CoNLL-U, a word may be a hash sign or begin with one.
  bool IsComment(const std::string& line) const {
    return line.starts_with('#') &&
           (is_universal_ || (first_line_ == 0 && line.starts_with("# ") &&
                              (absl::StrContains(line, " = ") || line.starts_with("# id "))));
  }

  // No tag is called so.
  bool IsHeader(const Cells& cells) const {
    const auto is_among = [&](const std::string& name) {
      return std::ranges::any_of(cells | std::views::drop(1), std::bind_front(SameName, name));
    };
    return (columns_.size() > 1 && is_among(columns_.back())) ||
           std::ranges::any_of(
               std::array{"tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags"},
               is_among);
  }

  // Some files number their words in the first cell, and then the tag is seldom the last.
  void CheckNumbering(const Cells& cells) {
    if (lists_[0].size() != 1 || std::exchange(knows_words_, true) || width_ < 3) return;
    const std::string both = lists_[0][0].AsString() + " " + cells[0];
    Require(both != "0 1" && both != "1 2", "the first cell seems to number the words; name all ",
            width_, " cells, as in --column_names=id,", absl::StrJoin(columns_, ","),
            width_ > 3 ? ",..." : "");
  }

  void AddWord(const Cells& cells) {
    if (width_ == 0) {
      width_ = cells.size();
      places_ = {0, width_ - 1};
    }
    Require(cells.size() >= columns_.size(), "the line must have a word and its tag");
    Require(cells.size() == width_, "the line has ", cells.size(), " cells and should have ",
            width_, "; a CoNLL file has one word on each line, and then its tags");
    Require(lists_[0].size() < kMostWords, "the sentence has more than ", kMostWords,
            " words; end each with a blank line");
    CheckNumbering(cells);
    for (size_t i = 0; i < columns_.size(); ++i) lists_[i].emplace_back(cells[places_[i]]);
  }

  const DataFile& file_;
  const std::vector<std::string>& columns_;
  const RowSink& sink_;
  const bool is_universal_;
  bool is_at_top_ = true;
  bool knows_words_ =
      is_universal_ || !file_.dialect().column_names.empty();  // Which cell they are.
  size_t width_ = 0;            // Of a line, in cells. Zero until the first shows it.
  std::vector<size_t> places_;  // The cell of each column.
  std::vector<Json::Array> lists_;
  int64_t first_line_ = 0;  // Of the open sentence.
};

}  // namespace

bool IsConllFile(std::string_view path) {
  return HasFormat(path, {".conll", ".conllu", ".iob", ".iob2", ".bio"});
}

void ReadConll(const DataFile& file, const RowFormat& format, const RowSink& sink) {
  ConllReader conll(file, format, sink);
  LineReader reader = file.Lines();
  for (std::string line; reader.Next(line);) conll.Take(line, reader.number());
  conll.EndSentence();
}

}  // namespace lockstep
