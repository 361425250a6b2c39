// A Generator on a thread of its own, which batches the requests of all other threads.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "generation/generator.h"

namespace lockstep {

class Service {
 public:
  // It holds at most `most_requests`, running or waiting.
  Service(Generator generator, int64_t most_requests)
      : generator_(std::move(generator)), most_requests_(most_requests) {}
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  // Calls `on_token` on this thread for each token, until it returns false or throws. If it
  // `streams`, that is as soon as a token is known, and otherwise at the end. The batch never waits
  // for it. Returns false if it, or the options, cancelled.
  bool Generate(Request request, bool streams, const std::function<bool(int32_t)>& on_token);

 private:
  // A request, as both threads see it. Only the service's thread touches its search.
  struct Order {
    std::shared_ptr<Search> search;
    bool streams = false;
    bool added = false;  // To the generator.
    bool cancelled = false;
    bool done = false;
    std::vector<int32_t> tokens;
    std::exception_ptr failure;
    std::condition_variable news;
  };

  void Serve();
  void Report();

  Generator generator_;
  const int64_t most_requests_;

  std::mutex mutex_;  // For the rest, and all orders.
  std::condition_variable work_;
  std::list<std::shared_ptr<Order>> orders_;
  bool closing_ = false;
  std::thread thread_;  // Started by the first request.
};

}  // namespace lockstep
