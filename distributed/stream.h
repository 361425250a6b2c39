// The process's transfers, which run one after another while it computes.
//
// Before a collective or a message, its ranks compare what each takes it for. So a rank that is out
// of step is an error that names it, and never a wrong sum.
//
// On a GPU a transfer is queued whole, `before` and `after` included, on the communication stream.
// Waiting for it holds up later kernels, and not the host.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "core/device.h"
#include "distributed/communicator.h"
#include "distributed/mesh.h"

namespace lockstep::distributed {

struct Transfer {
  Axis axis;
  std::string what;  // Equal on all ranks, as in "summing gradients".

  // Not called if the axis has one rank.
  std::function<std::unique_ptr<Request>(Communicator&)> start;

  // May be null.
  std::function<void()> before;
  std::function<void()> after;

  std::vector<const void*> fills;  // For WaitFor.
  bool collective = true;          // If not, labels are compared only with `partners`.
  std::set<int> partners;
  bool patient = false;             // It waits for as long as the other ranks work.
  Device device = CurrentDevice();  // That holds its data.
};

// One thread at a time may use it. Failures throw Error, and drop all transfers.
class Stream {
 public:
  static void Add(Transfer transfer);

  // Moves transfers on without waiting. The runtimes call it between kernels.
  static void Poll();

  // Until at most `left` remain.
  static void Wait(size_t left = 0);
  static void WaitFor(const void* filled);

  // A message between pipeline ranks does not queue. Two ranks' messages arrive in the order sent.
  // Both give the same `what`. `buffer` keeps the memory until the message is done.
  enum class Direction : uint8_t { kSend, kReceive };
  static std::shared_ptr<Request> Post(Direction direction, Span values, int rank,
                                       const std::string& what, std::shared_ptr<void> buffer);
  static void Await(Request& message, const std::string& what);
  static void AwaitMessages(const std::string& what);

  // After a failure, when the buffers may be gone.
  static void Abandon();

 private:
  static bool Advance();
};

}  // namespace lockstep::distributed
