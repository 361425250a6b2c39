// What the ranks of a job are doing, so that a failure can name the one at fault.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::distributed {

// Plain bytes, for messages and shared memory.
struct Activity {
  std::string ToString() const;  // As in "summing gradients".

  char latest_wait[120];
  bool waits;  // For other ranks, still.
};

// Any thread may call these.
void SetActivity(std::string_view what, bool waits);
Activity OwnActivity();

// Keeps `copy` equal to this process's activity from now on.
void MirrorActivity(Activity* copy);

struct RankState {
  int rank;
  std::string doing;
};

// As in "rank 1 is saving; ranks 0, 2-7 are training". The rarest states come first.
std::string Describe(const std::vector<RankState>& states);

// What the heartbeat last told of all ranks.
struct Overview {
  float silent_seconds;  // The longest that any rank has not been heard.
  float idle_seconds;    // The longest that any has used no processor.
  char text[1000];
};

void PublishOverview(const Overview& overview);

// Unset if there is no heartbeat.
std::optional<Overview> LatestOverview();

}  // namespace lockstep::distributed
