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
// Failures throw Error.
class Communicator {
 public:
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
};

}  // namespace lockstep::distributed
