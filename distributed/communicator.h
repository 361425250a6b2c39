// Asynchronous transfers among a group of processes, on plain buffers of any length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/dtype.h"

namespace lockstep::distributed {

struct Span {
  Span Part(int64_t start, int64_t length) const {
    return {static_cast<std::byte*>(data) + start * SizeOf(dtype), dtype, length};
  }
  int64_t bytes() const { return count * SizeOf(dtype); }

  void* data;
  DType dtype;
  int64_t count;
};

// A transfer under way. Its buffer is not to be touched until it is done.
class Request {
 public:
  virtual ~Request() = default;

  // Also moves the transfer on.
  virtual bool Done() = 0;

  // On a GPU, has later kernels wait for the transfer, which then counts as done.
  virtual void Join() {}
};

// Done when all its parts are.
struct Requests final : Request {
  bool Done() override {
    std::erase_if(parts, [](const auto& part) { return part->Done(); });
    return parts.empty();
  }

  std::vector<std::unique_ptr<Request>> parts;
};

// All ranks start their collectives in one order. Each works in place, and sums take f32 or i64.
// Failures throw Error. A GPU's communicator queues a transfer on the thread's stream, as if it
// were a kernel, and returns no request.
class Communicator {
 public:
  struct Message {
    Span values;
    int rank;
  };

  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // The ranks that give the same `color`, in their order here. Waits for all ranks.
  virtual std::unique_ptr<Communicator> Split(int color) = 0;

  virtual std::unique_ptr<Request> AllReduce(Span values) = 0;

  // `parts` has an equal part for each rank. The first leaves each rank the sum of its own part,
  // and the second gives each rank's own part to all.
  virtual std::unique_ptr<Request> ReduceScatter(Span parts) = 0;
  virtual std::unique_ptr<Request> AllGather(Span parts) = 0;

  virtual std::unique_ptr<Request> Broadcast(Span values, int root) = 0;
  virtual std::unique_ptr<Request> Send(Span values, int to) = 0;
  virtual std::unique_ptr<Request> Receive(Span values, int from) = 0;

  // All at once, so that ranks which both send and receive do not wait for each other.
  virtual std::unique_ptr<Request> Exchange(const std::vector<Message>& sends,
                                            const std::vector<Message>& receives) {
    auto all = std::make_unique<Requests>();
    for (const Message& message : receives)
      all->parts.push_back(Receive(message.values, message.rank));
    for (const Message& message : sends) all->parts.push_back(Send(message.values, message.rank));
    return all;
  }
};

// Makes a communicator for GPU memory among the ranks of `host`, which all call it together. A
// channel is one direction of a pipeline, whose transfers may wait long beside other work.
using DeviceCommunicatorMaker = std::unique_ptr<Communicator> (*)(Communicator& host,
                                                                  double timeout_seconds,
                                                                  bool is_channel);

// The NCCL back end calls this when it is linked.
bool RegisterDeviceCommunicator(DeviceCommunicatorMaker make);

}  // namespace lockstep::distributed
