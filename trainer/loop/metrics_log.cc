#include "trainer/loop/metrics_log.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/status.h"
#include "io/progress.h"
#include "trainer/tasks/scoring/class_metrics.h"

namespace lockstep::trainer {
namespace {

// A killed run may have left half a line, which goes too.
std::string Trimmed(const std::string& path, int64_t kept) {
  AtomicFile trimmed(path);
  if (kept > 0 && IsFile(path)) {
    const MappedFile old{File(path)};
    for (const std::string_view line : absl::StrSplit(old.bytes(), '\n')) {
      const absl::StatusOr<int64_t> step =
          CatchErrors([&] { return Json::Parse(line)["step"].AsInt(); });
      if (step.ok() && *step <= kept) trimmed.Write(absl::StrCat(line, "\n"));
    }
  }
  trimmed.Commit();
  return path;
}

}  // namespace

MetricsLog::MetricsLog(const std::string& folder, int64_t kept, bool writes) {
  if (!writes) return;
  file_.emplace(Trimmed(JoinPath(folder, kMetricsFile), kept), File::Mode::kAppend);
  events_.emplace(JoinPath(folder, "runs"), kept);
}

void MetricsLog::Write(int64_t step, const Json& metrics) {
  if (!file_ || !events_) return;
  Json::Object line = metrics.AsObject();
  std::vector<std::pair<std::string, double>> scalars;
  for (const auto& [name, value] : line) {
    if (value.Is<std::string>()) continue;
    // Transformers' tags.
    scalars.emplace_back(absl::StrCat(name.starts_with("eval_") ? "eval/" : "train/",
                                      absl::StripPrefix(name, "eval_")),
                         value.Is<bool>() ? value.AsBool() : value.AsDouble());
  }
  events_->Write(step, scalars);
  line.emplace(line.begin(), "step", step);
  file_->Write(Json(line).ToString() + "\n");
}

std::string Summary(const Json& metrics) {
  std::vector<std::string> items;
  for (const auto& [name, value] : metrics.AsObject()) {
    if (!metrics::IsOfOneClass(name)) items.push_back(absl::StrCat(name, " ", value.AsDouble()));
  }
  return absl::StrJoin(items, "  ");
}

void NoteLines(std::string_view text) {
  if (text.empty()) return;
  for (const std::string_view line : absl::StrSplit(absl::StripSuffix(text, "\n"), '\n'))
    Note(line);
}

Metrics MetricsIn(const Json& line) {
  Metrics metrics;
  for (const auto& [name, value] : line.AsObject())
    metrics[name] = value.Is<bool>() ? value.AsBool() : value.AsDouble();
  return metrics;
}

}  // namespace lockstep::trainer
