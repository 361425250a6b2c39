// What the environment says about the hub, with the meanings that huggingface_hub gives it.
#pragma once

#include <cstdint>
#include <string>

namespace lockstep {

struct HubSettings {
  static HubSettings FromEnvironment();

  std::string endpoint;  // With no slash at its end.
  std::string cache;
  std::string offline;  // The variable that forbids requests, or nothing.
  int64_t connect_seconds;
  int64_t stall_seconds;
  bool shows_progress;
  bool makes_links;
};

// Empty if none is to be sent. Apart from the rest, since only a request should read its file.
std::string HubToken();

}  // namespace lockstep
