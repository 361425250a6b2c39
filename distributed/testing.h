// A communicator with no other process behind it, for tests of what one rank does.
#pragma once

#include <cstring>

#include "distributed/communicator.h"

namespace lockstep::distributed {

// The other ranks add zero, and gather to copies of this one's part.
class LoneRank final : public Communicator {
 public:
  struct Log {
    int sums = 0;
    int64_t gathered = 0;  // Float elements.
    bool answers = true;
  };

  LoneRank(int rank, int size, Log& log) : rank_(rank), size_(size), log_(log) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  std::unique_ptr<Communicator> Split(int /*color*/) override {
    return std::make_unique<LoneRank>(rank_, size_, log_);
  }

  std::unique_ptr<Request> AllReduce(Span /*values*/) override {
    ++log_.sums;
    return Reply();
  }
  std::unique_ptr<Request> ReduceScatter(Span parts) override { return AllReduce(parts); }
  std::unique_ptr<Request> AllGather(Span parts) override {
    if (IsFloat(parts.dtype)) log_.gathered += parts.count;
    const int64_t each = parts.count / size_;
    const Span own = parts.Part(rank_ * each, each);
    for (int rank = 0; rank < size_ && log_.answers; ++rank)
      std::memmove(parts.Part(rank * each, each).data, own.data, own.bytes());
    return Reply();
  }
  std::unique_ptr<Request> Broadcast(Span /*values*/, int /*root*/) override { return Reply(); }
  std::unique_ptr<Request> Send(Span /*values*/, int /*to*/) override { return Reply(); }
  std::unique_ptr<Request> Receive(Span /*values*/, int /*from*/) override { return Reply(); }

 private:
  struct Fixed final : Request {
    explicit Fixed(bool answer) : done(answer) {}
    bool Done() override { return done; }
    bool done;
  };

  std::unique_ptr<Request> Reply() const { return std::make_unique<Fixed>(log_.answers); }

  int rank_;
  int size_;
  Log& log_;
};

}  // namespace lockstep::distributed
