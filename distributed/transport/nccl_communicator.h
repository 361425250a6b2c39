// Transfers of GPU memory, over NCCL. Linking this lets a Mesh serve GPUs.
#pragma once

#include <memory>

#include "distributed/communicator.h"

namespace lockstep::distributed {

// All ranks of `host` call it together. From then on, while the host waits for its GPU, an error of
// NCCL or a wait beyond the timeout aborts all communicators, and throws.
std::unique_ptr<Communicator> MakeNcclCommunicator(Communicator& host, double timeout_seconds,
                                                   bool is_channel = false);

}  // namespace lockstep::distributed
