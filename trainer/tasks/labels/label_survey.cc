#include "trainer/tasks/labels/label_survey.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/strip.h"
#include "core/text.h"
#include "data/files/numbers.h"
#include "trainer/tasks/labels/label_column.h"
#include "trainer/tasks/labels/totals.h"

namespace lockstep::trainer {
namespace {

using Names = std::vector<std::string>;

constexpr size_t kMaxClasses = 100'000;

Names NamesById(const Json& by_id, size_t count, Reading reading) {
  // A lookup in Json would scan all the names for each.
  std::map<std::string, const Json*> given;
  for (const auto& [id, name] : by_id.AsObject()) given[id] = &name;
  Names names;
  for (size_t id = 0; id < count; ++id) {
    const auto found = given.find(absl::StrCat(id));
    Require(found != given.end() || given.empty() || reading < Reading::kStrict,
            "\"id2label\" has no name for the id ", id, "; its ids must count from 0");
    if (found == given.end() || found->second->is_null()) {
      names.push_back(absl::StrCat("LABEL_", id));
    } else {
      const Json& name = *found->second;
      names.push_back(name.Is<std::string>() ? name.AsString() : name.ToString());
    }
  }
  return names;
}

Names ModelNames(const Json& config, Reading reading) {
  const Json& by_id = config["id2label"];
  const Json& by_name = config["label2id"];
  if (by_id.is_null() && by_name.is_null() && config["num_labels"].is_null()) return {};
  Names names =
      NamesById(by_id.is_null() ? Json::Object() : by_id, models::Config(config).Labels(), reading);
  if (by_name.is_null() || !by_id.is_null()) return names;
  std::set<int64_t> taken;
  for (const auto& [name, id] : by_name.AsObject()) {
    Require(id.AsInt() >= 0 && id.AsInt() < std::ssize(names), "\"label2id\" gives '",
            Shortened(name), "' an id out of range");
    Require(taken.insert(id.AsInt()).second || reading < Reading::kStrict,
            "\"label2id\" gives two names the id ", id.AsInt());
    names[id.AsInt()] = name;
  }
  return names;
}

// With either decimal mark.
bool HasFraction(const std::string& label, Reading reading) {
  if (const std::optional<double> number = NumberOfLabel(label, reading))
    return *number != std::trunc(*number);
  return reading >= Reading::kStrict && std::ranges::any_of(std::string_view(".,"), [&](char mark) {
           const std::optional<WrittenNumber> number = ParseNumber(label, mark);
           return number && !number->whole;
         });
}

class Surveyor {
 public:
  Surveyor(const ClassNames& model, Reading reading) : model_(model), reading_(reading) {}

  void Add(const std::string& label) {
    if (!spellings_.insert(label).second) return;
    Require(spellings_.size() <= kMaxClasses, "there are more than ", kMaxClasses,
            " different labels; check --label_column");
    const std::optional<int> id = model_.Find(label);
    Require(id || !HasFraction(label, reading_), "the label ", Shortened(label),
            " is not a class; for scores, use --task=regression");
    const std::string identity = IdentityOfLabel(label, reading_);
    const std::string& like =
        by_likeness_
            .emplace(LikenessOfLabel(std::string(absl::StripSuffix(label, ".")), reading_), label)
            .first->second;
    Require(IdentityOfLabel(like, reading_) == identity ||
                (id && model_.Find(like).value_or(*id) != *id),
            "the label '", Shortened(label), "' differs from the earlier '", Shortened(like),
            "' only in case, the form of its letters or a full stop; use one spelling");
    // The plainest spelling names the class, whichever row comes first.
    std::string& name = by_identity_.emplace(identity, label).first->second;
    if (std::pair(label.size(), label) < std::pair(name.size(), name)) name = label;
  }

  Names Spellings() const { return {spellings_.begin(), spellings_.end()}; }

  Names Sorted() const {
    std::vector<std::pair<std::optional<double>, std::string>> order;
    for (const auto& [identity, name] : by_identity_)
      order.emplace_back(NumberOfLabel(name, reading_), name);
    if (std::ranges::any_of(order, [](const auto& entry) { return !entry.first; })) {
      for (auto& entry : order) entry.first.reset();
    }
    std::ranges::sort(order);
    Names names;
    for (auto& entry : order) names.push_back(std::move(entry.second));
    return names;
  }

 private:
  const ClassNames& model_;
  Reading reading_;
  std::set<std::string> spellings_;
  std::map<std::string, std::string> by_identity_;
  std::map<std::string, std::string> by_likeness_;
};

// As in --tag_names, or in a Parquet file.
Names RecordedOrder(const DataFlags& flags, const DataFile& file) {
  if (!flags.tag_names.empty()) return TagNames(flags);
  for (const auto& [column, names] : file.class_names()) {
    if (SameName(column, flags.label_column)) return names;
  }
  return {};
}

LabelSurvey Survey(const TaskContext& context, const ClassNames& model, const LabelWalk& walk) {
  const DataFlags& flags = context.flags;
  Surveyor surveyor(model, flags.reading);
  bool tokenized = false;
  std::map<std::string, size_t> recorded;
  for (const std::string& path : MatchFiles(flags.train_file)) {
    DataFile file(path, context.dialect);
    walk(file, [&](const Row& row, const std::string& label) {
      surveyor.Add(label);
      tokenized = tokenized || IsTokenized(row);
    });
    for (const std::string& name : RecordedOrder(flags, file))
      recorded.emplace(name, recorded.size());
  }
  Names labels = surveyor.Sorted();
  std::ranges::stable_sort(labels, {}, [&](const std::string& label) {
    return recorded.contains(label) ? recorded.at(label) : recorded.size();
  });
  return {surveyor.Spellings(), labels, tokenized};
}

LabelWalk OneOnEachRow(const DataFlags& flags, const ClassNames& model, bool signs_are_classes) {
  return [&flags, &model, signs_are_classes](DataFile& file, const auto& add) {
    TotalsCheck totals;
    const auto check_and_add = [&](const Row& row, const WrittenLabel& label) {
      if (const auto number = NumberOfLabel(label.text, flags.reading); number && file.strict())
        totals.Add(row, *number);
      add(row, label.text);
    };
    ForEachLabel(flags, file, &model, check_and_add, signs_are_classes);
  };
}

}  // namespace

ClassNames ClassesOfModel(const TaskContext& context) {
  const Reading reading = context.flags.reading;
  return {WithContext("config.json", [&] { return ModelNames(context.config, reading); }), reading};
}

LabelSurvey SurveyLabels(const TaskContext& context, const ClassNames& model,
                         const LabelWalk& walk) {
  if (walk) return Survey(context, model, walk);
  LabelSurvey survey =
      Survey(context, model, OneOnEachRow(context.flags, model, /*signs_are_classes=*/true));
  const int64_t signs = std::ranges::count_if(survey.labels, IsSignOfNothing);
  const int64_t numbers = std::ranges::count_if(survey.labels, [&](const std::string& label) {
    return NumberOfLabel(label, context.flags.reading).has_value();
  });
  if (signs == 0 || numbers < 2 || signs + numbers < std::ssize(survey.labels)) return survey;
  return Survey(context, model, OneOnEachRow(context.flags, model, /*signs_are_classes=*/false));
}

}  // namespace lockstep::trainer
