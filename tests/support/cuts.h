// Lets a test stop at each call that changes a file, or make it fail.
#pragma once

#include <functional>
#include <string_view>

namespace lockstep {

// While it lives, `before` gets the name of each such call of this thread, and returns an errno for
// it to fail with, or zero. What `before` itself does is not watched.
class WatchFileCalls {
 public:
  explicit WatchFileCalls(std::function<int(std::string_view call)> before);
  WatchFileCalls(const WatchFileCalls&) = delete;
  WatchFileCalls& operator=(const WatchFileCalls&) = delete;
  ~WatchFileCalls();

 private:
  std::function<int(std::string_view)> before_;
};

}  // namespace lockstep
