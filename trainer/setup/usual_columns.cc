#include "trainer/setup/usual_columns.h"

#include <algorithm>

#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"
#include "trainer/setup/first_row.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {
namespace {

struct UsualTexts {
  std::string_view tasks;
  const char* first;
  std::string_view seconds;  // Any one of them. For seq2seq, the target.
};

constexpr char kOnSentences[] = "classification regression reranking";
constexpr char kOnPairs[] = "classification regression reranking embedding";

// The first that fits is taken, so pairs come before single texts.
constexpr UsualTexts kUsualTexts[] = {{"embedding", "anchor", "positive"},
                                      {"embedding", "query", "positive pos"},
                                      {kOnPairs, "query", "passage document answer response"},
                                      {"reranking", "query", "text"},
                                      {kOnPairs, "sentence1", "sentence2"},
                                      {kOnPairs, "question1", "question2"},
                                      {kOnPairs, "text1", "text2"},
                                      {kOnPairs, "text_a", "text_b"},
                                      {kOnPairs, "premise", "hypothesis"},
                                      {kOnPairs, "question", "sentence passage answer"},
                                      {kOnSentences, "sentence", ""},
                                      {"token_classification", "tokens", ""},
                                      {"token_classification", "words", ""},
                                      {"seq2seq", "text", "summary"},
                                      {"seq2seq", "document", "summary"},
                                      {"seq2seq", "dialogue", "summary"},
                                      {"seq2seq", "article", "highlights summary"},
                                      {"seq2seq", "source", "target"},
                                      {"seq2seq", "src", "tgt"}};

class ColumnSearch {
 public:
  ColumnSearch(Options& options, std::string_view task) : o_(options), task_(task) {}

  std::string Run(bool keeps_count) {
    const std::optional<Row> row = FirstRow(o_, {o_.data.text_column});
    if (row && IsTokenized(*row)) return "";
    if (!o_.Given("text_column") && !o_.Given(second_flag_) && !Suffices(row))
      FindTexts(keeps_count);
    if (o_.command == kPredict) return taken_;
    if (task_ == "embedding") {
      Find("negative_column", "negative negatives neg negative_1");
    } else if (task_ == "token_classification") {
      Find("label_column", kTagColumns);
    } else if (task_ != "seq2seq") {
      Find("label_column", task_ == "classification" ? "label labels" : kLabelColumns);
    }
    return taken_;
  }

 private:
  // False also where a second text is as good as needed, and none is named.
  bool Suffices(const std::optional<Row>& row) const {
    if (!row) return false;
    if (task_ == "reranking" && o_.data.text_pair_column.empty()) return false;
    return !needs_second_ || !row->Find(FlagText(o_, second_flag_)).is_null();
  }

  void FindTexts(bool keeps_count) {
    const bool has_pair = !o_.data.text_pair_column.empty();
    const bool has_text = FirstRowNaming(o_, o_.data.text_column).has_value();
    for (const UsualTexts& usual : kUsualTexts) {
      if (std::ranges::count(WordsIn(usual.tasks), task_) == 0) continue;
      const bool is_pair = !usual.seconds.empty();
      if (is_pair ? keeps_count && !has_pair && !generates_or_embeds_ : has_pair || has_text)
        continue;
      const std::optional<Row> row = FirstRowNaming(o_, usual.first);
      const std::string second = row ? FirstColumnOf(*row, usual.seconds) : "";
      const bool reads_second = is_pair && (needs_second_ || !generates_or_embeds_);
      if (!row || (reads_second && second.empty())) continue;
      Take("text_column", usual.first);
      if (!reads_second) return;
      const std::string label = FirstColumnOf(*row, kLabelColumns);
      Require(task_ != "embedding" || label.empty(), MainFiles(o_), " has the column '", label,
              "', and the task embedding takes every pair for a match; keep only the pairs that "
              "match, and name their columns with --text_column and --text_pair_column");
      return Take(second_flag_, second);
    }
  }

  void Find(std::string_view flag, std::string_view names) {
    if (o_.Given(flag)) return;
    const std::optional<Row> row = FirstRowNaming(o_, o_.data.text_column);
    const auto is_present = [&](const auto& field) {
      return SameName(field.first, FlagText(o_, flag));
    };
    if (!row || (!FlagText(o_, flag).empty() && std::ranges::any_of(row->fields(), is_present)))
      return;
    if (const std::string column = FirstColumnOf(*row, names); !column.empty()) Take(flag, column);
  }

  void Take(std::string_view flag, const std::string& column) {
    if (FlagText(o_, flag) == column) return;
    SetFlag(o_, flag, column);
    o_.given.erase(std::string(flag));
    absl::StrAppend(&taken_, " --", flag, "=", column);
  }

  Options& o_;
  const std::string_view task_;
  const std::string_view second_flag_ = task_ == "seq2seq" ? "target_column" : "text_pair_column";
  // These read a second text only as the answer to the first.
  const bool generates_or_embeds_ = task_ == "seq2seq" || task_ == "embedding";
  const bool needs_second_ = generates_or_embeds_ && o_.command != kPredict;
  std::string taken_;
};

}  // namespace

std::string TakeUsualColumns(Options& options, std::string_view task, bool keeps_count) {
  const bool has_usual = std::ranges::any_of(kUsualTexts, [&](const UsualTexts& usual) {
    return std::ranges::count(WordsIn(usual.tasks), task) != 0;
  });
  if (!has_usual || MainFiles(options).empty() || options.data.reading < Reading::kStrict)
    return "";
  return ColumnSearch(options, task).Run(keeps_count);
}

}  // namespace lockstep::trainer
