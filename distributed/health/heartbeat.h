// A thread on each rank that tells the others what the rank is doing, and that it is still there.
// Rank 0 hears all ranks, and answers each with the Overview.
#pragma once

#include <memory>

namespace lockstep::distributed {

class Heartbeat {
 public:
  // All ranks make one together, once MPI has started.
  Heartbeat();
  Heartbeat(const Heartbeat&) = delete;
  Heartbeat& operator=(const Heartbeat&) = delete;
  ~Heartbeat();

  // Waits until all ranks have called it, for as long as they answer.
  void AwaitOthers() const;

 private:
  class Thread;

  std::unique_ptr<Thread> thread_;
};

}  // namespace lockstep::distributed
