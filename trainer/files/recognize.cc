#include "trainer/files/recognize.h"

#include <algorithm>
#include <functional>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/status.h"
#include "io/file.h"
#include "io/json.h"
#include "trainer/loop/metrics_log.h"

namespace lockstep::trainer {
namespace {

// `test` may also throw to say no.
bool Passes(const std::string& path, const std::function<bool(std::string_view)>& test) {
  return CatchErrors([&] { return test(MappedFile(File(path)).bytes()); }).value_or(false);
}

bool AllLines(std::string_view text, std::string_view start,
              const std::function<bool(const Json&)>& test) {
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    if (!line.starts_with(start) || !test(Json::Parse(line))) return false;
  }
  return true;
}

}  // namespace

bool IsOwnWeights(const std::string& path) {
  // After the header's length. The safetensors library writes no spaces.
  return Passes(path, [](std::string_view bytes) {
    return bytes.size() > 8 &&
           bytes.substr(8).starts_with(R"({"__metadata__": {"format": "pt"}, )");
  });
}

bool IsOwnMetrics(const std::string& path) {
  return Passes(path, [](std::string_view text) {
    constexpr std::string_view kStart = R"({"step": )";
    // A killed run may have left half a line, and a power cut zeros.
    const size_t whole = text.rfind('\n') + 1;
    const std::string_view rest = text.substr(whole, text.find('\0', whole) - whole);
    const bool is_cut =
        kStart.starts_with(rest) || (rest.starts_with(kStart) && !rest.ends_with('}'));
    return AllLines(is_cut ? text.substr(0, whole) : text, kStart, [](const Json& line) {
      return line.Has("tokens_per_s") || line.Has("eval_samples");
    });
  });
}

bool IsFirstReleasesPredictions(const std::string& path) {
  // A label that was corrected by hand no longer follows from its logits.
  std::map<int64_t, std::string> labels;
  std::map<std::string, int64_t> ids;
  const auto is_unedited = [&](const Json& line) {
    const Json::Array& logits = line["logits"].AsArray();
    if (line.AsObject().size() != 2 || logits.empty()) return false;
    if (logits.size() == 1) return line["label"] == logits[0];
    const int64_t id = std::ranges::max_element(logits, {}, &Json::AsDouble) - logits.begin();
    const std::string& label = line["label"].AsString();
    return labels.emplace(id, label).first->second == label &&
           ids.emplace(label, id).first->second == id;
  };
  return Passes(
      path, [&](std::string_view text) { return AllLines(text, R"({"label": )", is_unedited); });
}

bool IsOwnTrace(const std::string& path) {
  return Passes(path, [](std::string_view text) {
    return text.starts_with(
        "{\"traceEvents\": [\n"
        R"({"ph": "M", "name": "process_name", "pid": 0, "tid": 0, "args": {"name": "rank 0"}},)");
  });
}

bool IsOwnPassDump(const std::string& path) {
  return Passes(path, [](std::string_view text) {
    return (text.starts_with("input %") || absl::StrContains(text, "\ninput %")) &&
           absl::StrContains(text, "\noutput ");
  });
}

bool HoldsOwnLogs(const std::string& folder) {
  return IsOwnMetrics(JoinPath(folder, kMetricsFile)) ||
         std::ranges::any_of(ListFolder(JoinPath(folder, "runs")),
                             [](const std::string& name) { return name.ends_with(".lockstep"); });
}

}  // namespace lockstep::trainer
