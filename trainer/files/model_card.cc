#include "trainer/files/model_card.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "core/status.h"
#include "core/text.h"
#include "core/version.h"
#include "io/markdown.h"
#include "io/own_files.h"
#include "io/plot.h"
#include "io/sha256.h"
#include "trainer/config/flag_table.h"
#include "trainer/config/flags.h"
#include "trainer/loop/metrics_log.h"
#include "trainer/tasks/scoring/class_metrics.h"

namespace lockstep::trainer {
namespace {

constexpr char kSealStart[] = "<!-- Lockstep replaces this file unless it is edited: ";

std::string Sealed(std::string_view text) {
  return absl::StrCat(text, kSealStart, Sha256::Of(text).substr(0, 16), " -->\n");
}

std::string ForShell(const std::string& word) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) ||
           std::string_view("_-+./,:=@%").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  return "'" + absl::StrReplaceAll(Printable(word), {{"'", R"('\'')"}}) + "'";
}

// As an indented block, which no value can end.
std::string CommandOf(const Options& options) {
  std::string command = "    lockstep train";
  for (const Flag& flag : AllFlags()) {
    if (options.Given(flag.name))
      absl::StrAppend(&command, " \\\n      --", flag.name, "=",
                      ForShell(FlagText(options, flag.name)));
  }
  return command + "\n";
}

// Empty if nothing was logged.
std::string CurvesOf(const OutputFlags& flags) {
  std::map<std::string, Curve> curves;
  const MappedFile log{File(JoinPath(flags.output_dir, kMetricsFile))};
  for (const std::string_view text : absl::StrSplit(log.bytes(), '\n', absl::SkipEmpty())) {
    const Json line = Json::Parse(text);
    for (const auto& [name, value] : line.AsObject()) {
      if (!value.is_number() || !std::isfinite(value.AsDouble())) continue;
      curves.try_emplace(name, name)
          .first->second.points.emplace_back(line["step"].AsDouble(), value.AsDouble());
    }
  }
  std::vector<std::vector<Curve>> plots;
  const auto plot = [&](const std::vector<std::string>& names, size_t most) {
    std::vector<Curve> found;
    for (const std::string& name : names) {
      if (found.size() < most && curves.contains(name))
        found.push_back(curves.extract(name).mapped());
    }
    if (!found.empty()) plots.push_back(std::move(found));
  };
  plot({"loss", "eval_loss"}, 2);
  plot({flags.metric_for_best_model, "eval_f1", "eval_rougeL", "eval_spearman", "eval_accuracy"},
       1);
  plot({"learning_rate"}, 1);
  return plots.empty() ? "" : PlotAsSvg(plots, "step");
}

// The hub reads this part.
std::string FrontMatter(const Setup& setup, const models::LoadedModel& loaded) {
  const std::string& base = setup.options().model.model_name_or_path;
  const bool embeds = setup.task().head() == models::Head::kEmbedding;
  return absl::StrCat(
      "---\nlibrary_name: ",
      loaded.adapter ? "peft"
      : embeds       ? "sentence-transformers"
                     : "transformers",
      base.empty() || IsFolder(base) ? "" : "\nbase_model: " + Json(base).ToString(),
      "\ntags:\n- lockstep\n---\n\n");
}

std::string CardOf(const Options& given, const Setup& setup, const models::LoadedModel& loaded,
                   const Evaluation& evaluation, bool has_curves) {
  const Options& o = setup.options();
  const std::string& base = o.model.model_name_or_path;
  std::string card =
      absl::StrCat(FrontMatter(setup, loaded), "# ",
                   MarkdownText(loaded.config["architectures"].AsArray()[0].AsString()),
                   loaded.adapter ? " adapter" : "", "\n\nTrained by Lockstep ", kVersion, " from ",
                   base.empty() ? "fresh weights" : MarkdownText(base),
                   o.data.task.empty() ? "" : ", for the task " + o.data.task,
                   ". These are the weights of step ", evaluation.step, ".\n\n## Results\n\n");
  if (evaluation.metrics.is_null()) {
    card +=
        "None were measured. To get some, give --validation_file or "
        "--validation_split_percentage.\n";
  } else {
    TextRows rows = {{"metric", "on the validation data"}};
    for (const auto& [name, value] : evaluation.metrics.AsObject()) {
      if (!metrics::IsOfOneClass(name)) rows.push_back({name, absl::StrCat(value.AsDouble())});
    }
    absl::StrAppend(&card, MarkdownTable(rows), evaluation.report.empty() ? "" : "\n",
                    evaluation.report);
  }
  if (has_curves) absl::StrAppend(&card, "\n![The curves of training](", kCurvesFile, ")\n");
  TextRows files = setup.checksums();
  files.insert(files.begin(), {"file", "SHA-256"});
  return absl::StrCat(card, "\n## Data\n\n", MarkdownTable(files), "\n## Command\n\n",
                      CommandOf(given), "\n");
}

}  // namespace

void WriteModelCard(const std::string& staging, const Options& given, const Setup& setup,
                    const models::LoadedModel& loaded, const Evaluation& evaluation) {
  // A log that someone has removed or changed is no reason to lose the model.
  const std::string curves = CatchErrors([&] { return CurvesOf(given.output); }).value_or("");
  if (!curves.empty()) WriteFile(JoinPath(staging, kCurvesFile), Sealed(curves));
  WriteFile(JoinPath(staging, kCardFile),
            Sealed(CardOf(given, setup, loaded, evaluation, !curves.empty())));
}

bool IsUneditedCard(const std::string& path) {
  const auto check = [&] {
    const MappedFile file{File(path)};
    return file.bytes() == Sealed(file.bytes().substr(0, file.bytes().rfind(kSealStart)));
  };
  return IsFile(path) && !IsLink(path) && CatchErrors(check).value_or(false);
}

}  // namespace lockstep::trainer
