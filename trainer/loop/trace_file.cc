#include "trainer/loop/trace_file.h"

#include <filesystem>

#include "core/timeline.h"
#include "distributed/host.h"
#include "io/json.h"
#include "io/progress.h"

namespace lockstep::trainer {
namespace {

// A rank is a process, and a lane a thread. Times count in microseconds from `zero`.
std::string EventsOf(int rank, const std::vector<timeline::Event>& events, int64_t zero) {
  const auto naming = [&](const char* kind, int lane, std::string_view name) {
    return Json(Json::Object{{"ph", "M"},
                             {"name", kind},
                             {"pid", rank},
                             {"tid", lane},
                             {"args", Json::Object{{"name", name}}}})
        .ToString();
  };
  std::string text = naming("process_name", 0, absl::StrCat("rank ", rank));
  int lane = 0;
  for (const std::string_view name : timeline::kLaneNames)
    absl::StrAppend(&text, ",\n", naming("thread_name", ++lane, name));
  for (const timeline::Event& event : events) {
    const Json json = Json::Object{{"ph", "X"},
                                   {"name", event.name},
                                   {"cat", timeline::kLaneNames[static_cast<int>(event.lane)]},
                                   {"pid", rank},
                                   {"tid", static_cast<int>(event.lane) + 1},
                                   {"ts", static_cast<double>(event.start - zero) / 1000},
                                   {"dur", static_cast<double>(event.end - event.start) / 1000},
                                   {"args", Json::Object{{"detail", event.detail}}}};
    absl::StrAppend(&text, ",\n", json.ToString());
  }
  return text;
}

}  // namespace

TraceFile::TraceFile(const std::string& path) : on_(!path.empty()) {
  if (!on_) return;
  if (distributed::IsRankZero()) {
    MakeFolders(std::filesystem::absolute(path).parent_path());
    file_.emplace(path);
  }
  timeline::Start();
}

TraceFile::~TraceFile() { timeline::Stop(); }

void TraceFile::Finish() {
  if (!on_) return;
  const std::vector<timeline::Event> events = timeline::Stop();
  if (events.size() == timeline::kMaxEvents)
    Note(absl::StrCat("The trace holds only the first ", events.size(), " events of a rank"));
  int64_t zero = INT64_MAX;
  for (const std::string& first : distributed::GatherText(
           absl::StrCat(events.empty() ? zero : events[0].start), "joining the timelines")) {
    zero = std::min<int64_t>(zero, std::stoll(first));
  }
  const int rank = distributed::Group(distributed::Axis::kWorld).rank();
  const std::vector<std::string> texts =
      distributed::GatherText(EventsOf(rank, events, zero), "joining the timelines");
  if (!file_) return;
  const char* before = "{\"traceEvents\": [\n";
  for (const std::string& text : texts) {
    file_->Write(std::exchange(before, ",\n"));
    file_->Write(text);
  }
  file_->Write("\n]}\n");
  file_->Commit();
}

}  // namespace lockstep::trainer
