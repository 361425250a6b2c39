#include "trainer/tasks/multi_label.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "core/status.h"
#include "core/text.h"
#include "data/files/list_cell.h"
#include "data/unicode.h"
#include "trainer/spec.h"
#include "trainer/tasks/binary_labels.h"
#include "trainer/tasks/encoder_inputs.h"
#include "trainer/tasks/labels/label_column.h"
#include "trainer/tasks/labels/labels.h"

namespace lockstep::trainer {
namespace {

using LabelList = std::vector<std::string>;

// An empty list, or under --label_separator an empty cell, is a row of no class.
void ForEachList(const DataFlags& flags, DataFile& file,
                 const std::function<void(const Row&, const LabelList&)>& visit) {
  file.ReadRows(SentenceFormat(flags, Split::kTraining), [&](const Row& row) {
    if (flags.skip_unlabelled_rows && row.Find(flags.label_column).is_null())
      return file.Report(row.line(), "skipped for having no label");
    const Json& field = row.Get(flags.label_column);
    std::optional<Json::Array> items = ListIn(field);
    if (!items && !flags.label_separator.empty()) {
      const LabelList parts = absl::StrSplit(row.Text(flags.label_column), flags.label_separator,
                                             absl::SkipWhitespace());
      items.emplace(parts.begin(), parts.end());
    }
    if (!items && flags.skip_unlabelled_rows && field == Json(""))
      return file.Report(row.line(), "skipped for having no label");
    if (!items) {
      Fail("'", flags.label_column, "' must be a list of classes, and is ",
           Shortened(field.ToString()),
           ". The model's \"problem_type\" or the first row calls for one; write it as in [\"a\", "
           "\"b\"] or [], or give --label_separator");
    }
    LabelList labels;
    for (const Json& item : *items) labels.push_back(ListedLabel(item));
    visit(row, labels);
  });
}

// If each of a file's rows has a 0 or a 1 for each class, gives the count of those. Otherwise zero.
size_t MultiHotWidth(const TaskContext& context, const std::string& path) {
  DataFile file(path, context.dialect);
  size_t width = 0;
  const absl::Status all_fit = CatchErrors([&] {
    ForEachList(context.flags, file, [&](const Row&, const LabelList& labels) {
      if (width == 0) width = labels.size();
      const auto is_bit = [](const std::string& label) {
        const std::optional<double> value = NumberOfLabel(label, Reading::kLatest);
        return value == 0 || value == 1;
      };
      Require(width > 1 && labels.size() == width && std::ranges::all_of(labels, is_bit), "no");
    });
  });
  return all_fit.ok() ? width : 0;
}

Labels ClassesOfLists(const TaskContext& context) {
  const DataFlags& flags = context.flags;
  if (!flags.train_file.empty()) {
    if (const size_t width = MultiHotWidth(context, MatchFiles(flags.train_file)[0]))
      return Labels::Numbered(context, width);
  }
  return Labels::Classes(context, [&](DataFile& file, const auto& add) {
    ForEachList(flags, file, [&](const Row& row, const LabelList& labels) {
      for (const std::string& label : labels) add(row, label);
    });
  });
}

class MultiLabel final : public BinaryLabels {
 public:
  MultiLabel(const TaskContext& context, Labels labels)
      : BinaryLabels(context, labels.names()), labels_(std::move(labels)) {}

  std::string NoteOnHead(bool is_new) const override { return labels_.NoteOnHead(is_new); }
  Json ReadingKey() const override {
    return Json::Array{models::kMultiLabelProblem, labels_.Key()};
  }

  int64_t Read(DataFile& file, Split split, const ExampleSink& add) const override {
    int64_t truncated = 0;
    if (split == Split::kTest) {
      file.ReadRows(SentenceFormat(flags(), split),
                    [&](const Row& row) { add(ReadTexts(context(), row, truncated)); });
      return truncated;
    }
    const size_t width = MultiHotWidth(context(), file.path());
    Require(width == 0 || width == names().size(), file.path(), " has a 0 or a 1 for each of ",
            width, " classes, and the model has ", names().size());
    ForEachList(flags(), file, [&](const Row& row, const LabelList& labels) {
      Example example = ReadTexts(context(), row, truncated);
      example.value.resize(names().size());
      for (size_t i = 0; i < labels.size(); ++i) {
        if (width > 0) {
          example.value[i] = NumberOfLabel(labels[i], Reading::kLatest) == 1 ? 1 : 0;
          continue;
        }
        // A repeated number shows flags for the classes, among rows that differ in length.
        const float earlier = std::exchange(example.value[labels_.IdOfListed(labels[i])], 1);
        Require(
            earlier == 0 || !NumberOfLabel(labels[i], Reading::kLatest), "the label ", labels[i],
            " is there twice; list a row's classes, or give every row a 0 or a 1 for each class");
      }
      add(example);
    });
    return truncated;
  }

 private:
  Json Answer(std::span<const float> logits) const override {
    Json::Array labels;
    Json::Array scores;
    for (size_t id = 0; id < logits.size(); ++id) {
      if (logits[id] <= 0) continue;
      labels.emplace_back(names()[id]);
      scores.emplace_back(Probability(logits[id]));
    }
    return Json::Object{{"labels", std::move(labels)}, {"scores", std::move(scores)}};
  }

  Labels labels_;
};

}  // namespace

bool HasSeveralLabels(const TaskContext& context) {
  const DataFlags& flags = context.flags;
  if (flags.reading < Reading::kStrict || !flags.task_name.empty()) return false;
  if (flags.train_file.empty()) {
    const bool is_for_lists = context.config["problem_type"] == Json(models::kMultiLabelProblem);
    Require(is_for_lists || flags.label_separator.empty() || context.command == kTrain,
            "--label_separator has no effect on a model that gives each row one class");
    return is_for_lists || !flags.label_separator.empty();
  }
  bool is_list = !flags.label_separator.empty();
  // A fault of the file is told when the task reads it.
  CatchErrors([&] {
    DataFile file(MatchFiles(flags.train_file)[0], context.dialect);
    file.ReadRows(SentenceFormat(flags, Split::kTraining), [&](const Row& row) {
      const Json& field = row.Find(flags.label_column);
      is_list = is_list || ListIn(field).has_value();
      Require(field.is_null() || field == Json(""), "one label is enough");
    });
  }).IgnoreError();
  return is_list;
}

std::unique_ptr<Task> MakeMultiLabel(const TaskContext& context) {
  Require(!context.spec.loss, "a spec's loss does not apply to rows that have lists of labels");
  return std::make_unique<MultiLabel>(context, ClassesOfLists(context));
}

}  // namespace lockstep::trainer
