#include "distributed/health/activity.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/text.h"
#include "glog/logging.h"

namespace lockstep::distributed {
namespace {

std::mutex mutex;
Activity own{};
Activity* mirror = nullptr;
std::optional<Overview> latest;

std::string Runs(const std::vector<int>& ranks) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(last == first
                       ? absl::StrCat(ranks[first])
                       : absl::StrCat(ranks[first], last == first + 1 ? ", " : "-", ranks[last]));
  }
  return absl::StrJoin(runs, ", ");
}

}  // namespace

std::string Activity::ToString() const {
  const std::string what(latest_wait, strnlen(latest_wait, sizeof(latest_wait)));
  if (what.empty()) return "starting";
  return waits ? what : "working alone, after " + what;
}

void SetActivity(std::string_view what, bool waits) {
  VLOG(2) << (waits ? "" : "done ") << Printable(what);
  const std::scoped_lock lock(mutex);
  own = {.waits = waits};
  what.copy(own.latest_wait, sizeof(own.latest_wait) - 1);
  if (mirror != nullptr) *mirror = own;
}

Activity OwnActivity() {
  const std::scoped_lock lock(mutex);
  return own;
}

void MirrorActivity(Activity* copy) {
  const std::scoped_lock lock(mutex);
  mirror = copy;
}

std::string Describe(const std::vector<RankState>& states) {
  std::map<std::string, std::vector<int>> by_state;
  for (const RankState& state : states) by_state[state.doing].push_back(state.rank);
  std::vector<std::pair<std::string, std::vector<int>>> groups(by_state.begin(), by_state.end());
  std::ranges::sort(groups, {}, [](const auto& group) {
    return std::pair(group.second.size(), group.second[0]);
  });
  return absl::StrJoin(groups, "; ", [](std::string* out, const auto& group) {
    const bool one = group.second.size() == 1;
    absl::StrAppend(out, one ? "rank " : "ranks ", Runs(group.second), one ? " is " : " are ",
                    group.first);
  });
}

void PublishOverview(const Overview& overview) {
  const std::scoped_lock lock(mutex);
  latest = overview;
}

std::optional<Overview> LatestOverview() {
  const std::scoped_lock lock(mutex);
  return latest;
}

}  // namespace lockstep::distributed
