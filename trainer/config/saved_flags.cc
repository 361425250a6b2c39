#include "trainer/config/saved_flags.h"

#include "core/text.h"
#include "io/progress.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"
#include "trainer/setup/choose_task.h"
#include "trainer/setup/first_row.h"
#include "trainer/spec.h"
#include "trainer/tasks/glue.h"
#include "trainer/tasks/task.h"

namespace lockstep::trainer {
namespace {

constexpr int kFormatVersion = 1;

// The saved values, and defaults for all else. Unset if the model has none.
std::optional<Options> ReadSaved(const Json& config) {
  const Json& record = config[models::kSavedFlagsKey];
  if (record.is_null()) return std::nullopt;
  Require(record.Int("format_version", 0) == kFormatVersion, "its format_version is not ",
          kFormatVersion, "; use a newer Lockstep, or remove the key");
  Options saved;
  for (const auto& [name, value] : record.AsObject()) {
    if (name == "format_version") continue;
    const Flag* flag = FindFlag(name);
    Require(flag != nullptr && flag->name == name && flag->Has(Flag::kRemembered), "\"",
            Shortened(name), "\" is not a flag that a model remembers; remove it");
    SetFlag(saved, name, record.String(name, ""));
  }
  FindGlueTask(saved.data.task_name);
  return saved;
}

// Saved flags say nothing about another task, nor about a model that has since got another head.
bool StillHold(const Options& saved, models::ModelSource& source, const Options& options) {
  const models::Head head = HeadOfTask(saved.data.task);
  return source.DefaultHead() == head &&
         (options.data.task.empty() || HeadOfTask(options.data.task) == head) &&
         (options.data.task_name.empty() ||
          FindGlueTask(options.data.task_name) == FindGlueTask(saved.data.task_name));
}

// Copies the saved flags into the options, where the user left them open and the data fit them.
class Adoption {
 public:
  Adoption(const Options& saved, Options& options) : saved_(saved), o_(options) {}

  // Returns the flags that it set, as one would write them.
  std::string Run() {
    if (!tokenized_ && ServesGlueTask()) Take("task_name");
    // T5 reads a GLUE task's columns, and has its short targets, only through that task's prompts.
    const bool lacks_prompts = saved_.data.task == "seq2seq" && !saved_.data.task_name.empty() &&
                               o_.data.task_name.empty();
    for (const Flag& flag : AllFlags()) {
      const std::string_view name = flag.name;
      if (name == "task" || name == "task_name" || (tokenized_ && name == "source_prefix") ||
          (lacks_prompts && (flag.Has(Flag::kColumn) || name == "max_target_length")))
        continue;
      flag.Has(Flag::kColumn) ? TakeColumn(name) : Take(name);
    }
    return taken_;
  }

 private:
  bool RivalIsOn(std::string_view flag) const {
    const std::string_view rival = FindFlag(flag)->rival;
    return !rival.empty() && FlagText(o_, rival) == "true";
  }

  bool IsOpen(std::string_view flag) const {
    return saved_.Given(flag) && !o_.Given(flag) && !RivalIsOn(flag) &&
           TakesFlag(o_.command, flag) && FlagText(saved_, flag) != FlagText(o_, flag);
  }

  void Take(std::string_view flag) {
    if (!IsOpen(flag)) return;
    const std::string text = FlagText(saved_, flag);
    SetFlag(o_, flag, text);
    o_.given.erase(std::string(flag));
    const bool plain = text.find_first_of(" \"#") == std::string::npos;
    absl::StrAppend(&taken_, " --", flag, "=", plain ? text : Json(text).ToString());
  }

  // More training brings its own labels, and so do flags that no GLUE task would read.
  bool ServesGlueTask() const {
    return o_.command != kTrain && !o_.spec->read &&
           (o_.data.task.empty() || o_.data.task == saved_.data.task) &&
           !o_.Given("source_prefix") && !o_.Given("target_column") &&
           (!o_.Given("text_pair_column") ||
            o_.data.text_pair_column.empty() == saved_.data.text_pair_column.empty());
  }

  bool DataHave(std::string_view flag, const std::string& column) const {
    if (column.empty()) return false;
    const std::optional<Row> row = flag == "text_column"
                                       ? FirstRowNaming(o_, column)
                                       : FirstRow(o_, {o_.data.text_column, column});
    return row && !row->Find(column).is_null();
  }

  // A file that lacks the saved column may have the usual one. New training data may have neither.
  void TakeColumn(std::string_view flag) {
    if (!IsOpen(flag)) return;
    if (DataHave(flag, FlagText(saved_, flag))) return Take(flag);
    if (tokenized_ || o_.command == kTrain || DataHave(flag, FlagText(o_, flag))) return;
    Require(flag != "text_pair_column" || !FirstRow(o_, {o_.data.text_column}),
            "the model was trained on pairs of texts, and the data have no column '",
            Shortened(saved_.data.text_pair_column),
            "' for the second; name it with --text_pair_column, or pass --text_pair_column=\"\" "
            "to give the model single texts");
    Take(flag);
  }

  const Options& saved_;
  Options& o_;
  const std::optional<Row> first_ = FirstRow(o_, {o_.data.text_column});
  const bool tokenized_ = first_ && IsTokenized(*first_);
  std::string taken_;
};

}  // namespace

void SaveFlags(const Options& options, Json& config) {
  config.Erase(models::kSavedFlagsKey);
  if (options.data.task.empty()) return;  // A spec has its own columns.
  Json record = Json::Object{{"format_version", kFormatVersion}};
  for (const Flag& flag : AllFlags()) {
    // An embedding model learns from pairs, and then takes single texts.
    if (flag.Has(Flag::kColumn) && options.data.task == "embedding") continue;
    if (flag.Has(Flag::kRemembered) && flag.ValueIn(options) != flag.Default())
      record.Set(flag.name, FlagText(options, flag.name));
  }
  // DPO is a way of training, and leaves a language model.
  if (options.data.task == "dpo") record.Set("task", "causal_lm");
  config.Set(models::kSavedFlagsKey, std::move(record));
}

std::string SavedFlag(const Json& config, std::string_view name) {
  return config[models::kSavedFlagsKey].String(name, "");
}

void AdoptSavedFlags(models::ModelSource& source, Options& options) {
  const bool fresh = options.command == kTrain && options.model.model_name_or_path.empty();
  if (fresh || options.data.reading < Reading::kStrict) return;
  const std::optional<Options> saved =
      WithContext(absl::StrCat("\"", models::kSavedFlagsKey, "\" in the model's config.json"),
                  [&] { return ReadSaved(source.config()); });
  if (!saved || !StillHold(*saved, source, options)) return;
  if (const std::string taken = Adoption(*saved, options).Run(); !taken.empty())
    Note("As the model was trained, since no flag says otherwise:" + taken);
}

}  // namespace lockstep::trainer
