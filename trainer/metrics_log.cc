#include "trainer/metrics_log.h"

#include "absl/strings/str_join.h"

namespace lockstep::trainer {

MetricsLog::MetricsLog(const std::string& folder)
    : file_(JoinPath(folder, "metrics.jsonl"), File::Mode::kReplace) {}

void MetricsLog::Write(int64_t step, const Json& metrics) {
  Json::Object line = metrics.AsObject();
  line.emplace(line.begin(), "step", step);
  file_.Write(Json(line).ToString() + "\n");
}

std::string Summary(const Json& metrics) {
  return absl::StrJoin(metrics.AsObject(), "  ", [](std::string* out, const auto& metric) {
    absl::StrAppend(out, metric.first, " ", metric.second.AsDouble());
  });
}

}  // namespace lockstep::trainer
